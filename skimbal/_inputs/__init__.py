"""The one entrance for data.

``open_training_data`` turns any ``X`` into a :class:`Source` of raw rows, and returns with it the
:class:`Reader` that opens later data the same way and prepares raw rows for a network.
"""

from skimbal._inputs._attribute_table import read_attribute_table
from skimbal._inputs._columns import check_column_names
from skimbal._inputs._entrance import labels_of, open_data, open_training_data
from skimbal._inputs._images import ImageReader
from skimbal._inputs._items import IMAGE_SUFFIXES, DatasetItem
from skimbal._inputs._rows import (
    assign_folds,
    draw_rows,
    epoch_length,
    hold_out,
    merge_rows,
    read_weights,
    row_keys,
)
from skimbal._inputs._scaling import robust_statistics, soft_clip
from skimbal._inputs._sources import Reader, Source, TensorSource
from skimbal._inputs._tables import TableReader
from skimbal._inputs._targets import Labels, class_counts, label_columns, read_targets

__all__ = [
    "IMAGE_SUFFIXES",
    "DatasetItem",
    "ImageReader",
    "Labels",
    "Reader",
    "Source",
    "TableReader",
    "TensorSource",
    "assign_folds",
    "check_column_names",
    "class_counts",
    "draw_rows",
    "epoch_length",
    "hold_out",
    "label_columns",
    "labels_of",
    "merge_rows",
    "open_data",
    "open_training_data",
    "read_attribute_table",
    "read_targets",
    "read_weights",
    "robust_statistics",
    "row_keys",
    "soft_clip",
]
