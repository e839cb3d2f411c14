"""The one entrance for data.

``new_reader`` makes a :class:`Reader` for any ``X``. It opens that and later data as a
:class:`Source` of raw rows, and transforms those for a network.
"""

from skimbal._inputs._as_given import ArrayReader
from skimbal._inputs._attribute_table import is_in_words, read_attribute_table
from skimbal._inputs._bands import ABSENT, Band, Bands, group_by_width
from skimbal._inputs._entrance import (
    as_pixel_table,
    describe_columns,
    is_text,
    labels_of,
    new_reader,
    open_data,
    reader_from_state,
    table_of,
    take_rows,
)
from skimbal._inputs._frames import check_column_names, series_of
from skimbal._inputs._images import ImageReader
from skimbal._inputs._items import as_array, is_path
from skimbal._inputs._photos import PhotoEncoder, fit_pooling
from skimbal._inputs._rows import (
    count_copies,
    curriculum_weights,
    distinct_rows,
    draw_rows,
    epoch_length,
    matrix_keys,
    merge_rows,
    read_weights,
)
from skimbal._inputs._scaling import robust_statistics, soft_clip
from skimbal._inputs._sources import (
    CHUNK_VALUES,
    ArraySource,
    Reader,
    Source,
    TensorSource,
    flattened,
)
from skimbal._inputs._tables import ScoredText, TableReader, as_table
from skimbal._inputs._targets import (
    Labels,
    class_counts,
    label_columns,
    read_targets,
    real_class_counts,
)

__all__ = [
    "ABSENT",
    "CHUNK_VALUES",
    "ArrayReader",
    "ArraySource",
    "Band",
    "Bands",
    "ImageReader",
    "Labels",
    "PhotoEncoder",
    "Reader",
    "ScoredText",
    "Source",
    "TableReader",
    "TensorSource",
    "as_array",
    "as_pixel_table",
    "as_table",
    "check_column_names",
    "class_counts",
    "count_copies",
    "curriculum_weights",
    "describe_columns",
    "distinct_rows",
    "draw_rows",
    "epoch_length",
    "fit_pooling",
    "flattened",
    "group_by_width",
    "is_in_words",
    "is_path",
    "is_text",
    "label_columns",
    "labels_of",
    "matrix_keys",
    "merge_rows",
    "new_reader",
    "open_data",
    "read_attribute_table",
    "read_targets",
    "read_weights",
    "reader_from_state",
    "real_class_counts",
    "robust_statistics",
    "series_of",
    "soft_clip",
    "table_of",
    "take_rows",
]
