"""Users' subclasses of the estimators. A file names one, and the loading program defines it."""

from collections.abc import Iterator

from skimbal.persistence._registry import INSTANCES


def describe_subclass(cls: type) -> dict[str, object]:
    """Return the estimator that a class extends, and the further arguments of ``find_subclass``."""
    parent = next((own for own in cls.__mro__ if INSTANCES.get(own.__name__) is own), None)
    if parent is None:
        raise TypeError(f"skimbal.save cannot store {cls.__name__}, which extends no estimator.")
    added = (vars(own).items() for own in cls.__mro__ if own not in parent.__mro__)
    has_code = any(_is_code(*member) for members in added for member in members)
    names = {"parent": parent.__name__, "module": cls.__module__, "name": cls.__qualname__}
    return {**names, "has_code": has_code}


def _is_code(name: str, value: object) -> bool:
    """Say whether a class's member may change what a fitted model does."""
    is_generated = name.startswith("set_") and name.endswith("_request")  # by scikit-learn
    is_special = name.startswith("__") and name.endswith("__")
    return not (
        is_generated or is_special or name in ("_abc_impl", "_sklearn_auto_wrap_output_keys")
    )


def find_subclass(parent: type, module: str, name: str, has_code: bool) -> type:
    """Return a class that is defined already. Its parent stands in for one that adds no code."""
    namesakes = [cls for cls in _descendants(parent) if cls.__qualname__ == name]
    # A class may have moved, as from a script to a module. A notebook's latest one counts.
    found = [cls for cls in namesakes if cls.__module__ == module] or namesakes
    if len({cls.__module__ for cls in found}) == 1:
        return found[-1]
    if not has_code:
        return parent
    raise ValueError(
        f"This model is a {module}.{name}, your own subclass of {parent.__name__}, whose code is "
        "not in the file. Import or define that class, and then load the file."
    )


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)
