"""The one entrance for data.

``open_training_data`` turns any ``X`` into a :class:`Source` of raw rows, and returns with it the
:class:`Reader` that opens later data the same way and prepares raw rows for a network.
"""

from skimbal._inputs._attribute_table import read_attribute_table
from skimbal._inputs._columns import check_column_names
from skimbal._inputs._entrance import (
    as_pixel_table,
    labels_of,
    open_data,
    open_training_data,
    reader_from_state,
    take_rows,
)
from skimbal._inputs._images import ImageReader
from skimbal._inputs._items import is_path
from skimbal._inputs._rows import (
    assign_folds,
    curriculum_weights,
    draw_rows,
    epoch_length,
    hold_out,
    matrix_keys,
    merge_rows,
    read_weights,
)
from skimbal._inputs._scaling import robust_statistics, soft_clip
from skimbal._inputs._sources import CHUNK_VALUES, Reader, Source, TensorSource, flattened
from skimbal._inputs._tables import TableReader
from skimbal._inputs._targets import Labels, class_counts, label_columns, read_targets

__all__ = [
    "CHUNK_VALUES",
    "ImageReader",
    "Labels",
    "Reader",
    "Source",
    "TableReader",
    "TensorSource",
    "as_pixel_table",
    "assign_folds",
    "check_column_names",
    "class_counts",
    "curriculum_weights",
    "draw_rows",
    "epoch_length",
    "flattened",
    "hold_out",
    "is_path",
    "label_columns",
    "labels_of",
    "matrix_keys",
    "merge_rows",
    "open_data",
    "open_training_data",
    "read_attribute_table",
    "read_targets",
    "read_weights",
    "reader_from_state",
    "robust_statistics",
    "soft_clip",
    "take_rows",
]
