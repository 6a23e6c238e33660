"""Loading a network through `transformers`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from splatwise.core.errors import InputError


@contextmanager
def loading(source: str) -> Iterator[Any]:
    """Yield `transformers`, hushed. What goes wrong in the block is blamed on `source`."""
    from safetensors import SafetensorError

    transformers = import_module("transformers")  # whose annotations do not match its calls
    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield transformers
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        remedy = "" if Path(source).is_dir() else "; --model also takes a folder that holds it"
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"cannot load the network {source}: {cause}{remedy}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def pretrained(architecture: Any, source: str, kind: str, **options: Any) -> Any:
    # Safetensors alone, as the other format is a pickle.
    model, report = architecture.from_pretrained(
        source, use_safetensors=True, output_loading_info=True, **options
    )
    if report["missing_keys"]:  # which would be left random
        raise InputError(f"{source} does not hold the weights of a {kind} network")
    return model.float().eval()
