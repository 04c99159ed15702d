"""ImageNet backbones from the Hugging Face Hub, checked and cached."""

import hashlib
from pathlib import Path

from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.messages import log

_FILE = "model.safetensors"
# torchvision's ResNets as timm publishes them. The deepest are checked against the Hub's own hash.
SHA256 = {
    "resnet18": "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    "resnet34": "0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235",
    "resnet50": "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    "resnet101": None,
    "resnet152": None,
}


def imagenet_path(backbone: str) -> Path:
    """The file of a backbone's weights. It is downloaded unless a whole copy is in the cache."""
    from huggingface_hub import hf_hub_download, hf_hub_url, try_to_load_from_cache

    if backbone not in SHA256:
        raise WeightsError(f"There are no ImageNet weights for {backbone}. Set WEIGHTS=None.")
    repository = f"timm/{backbone}.tv_in1k"
    cached = try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str) and _is_whole(Path(cached), backbone):
        return Path(cached)
    log.info("Downloading ImageNet weights from %s", repository)
    try:
        path = Path(hf_hub_download(repository, _FILE, force_download=isinstance(cached, str)))
    except Exception as error:  # The client's errors share no base class.
        raise WeightsError(
            f"Could not download {hf_hub_url(repository, _FILE)} ({type(error).__name__}). Fetch "
            "it some other way and give its path as WEIGHTS (or --weights)."
        ) from error
    if not _is_whole(path, backbone):
        raise WeightsError(f"The download of {repository} has the wrong checksum. Run again.")
    return path


def _is_whole(path: Path, backbone: str) -> bool:
    # The cache names a large file by its SHA-256, where the system allows links.
    expected = SHA256[backbone] or path.resolve().name
    with path.open("rb") as file:
        return len(expected) != 64 or hashlib.file_digest(file, "sha256").hexdigest() == expected
