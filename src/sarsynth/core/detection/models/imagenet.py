"""Downloads the ImageNet weights of backbones from the Hugging Face Hub."""

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor

from sarsynth.core.errors import InputError

_WEIGHTS_FILE = "model.safetensors"


def fetch_imagenet_weights(repository: str) -> dict[str, Tensor]:
    """Return the state dict in the Hub's `repository`, from the local cache after the first call.

    Raises InputError if the file is not in that cache and cannot be downloaded.
    """
    try:
        return load_file(hf_hub_download(repository, _WEIGHTS_FILE))
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        raise InputError(
            f"needs the ImageNet weights {repository}, which the worker cannot download "
            f"({type(error).__name__}); run `hf download {repository} {_WEIGHTS_FILE}` on a "
            "connected machine and copy its Hugging Face cache (HF_HOME) to the worker, or choose "
            "`compact`, which needs no download",
            "detector",
        ) from error
