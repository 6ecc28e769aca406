"""All that jaxtask knows of earlier formats. A stored record is upgraded here once, in memory."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

Fields = dict[str, Any]

_FIRST, _THIRD = "0.1.0", "0.3.0"
_DETAILS = {
    "mxnet_stem": False,
    "grid": None,
    "two_logits": False,
    "wide_scale": 2.0,
    "test_inner_rate": None,
}
_TRAINING = {"recompute_statistics": False, "validate": True}
_RECIPES = {("cub", "hu"), ("sun", "hu"), ("standard", "mild")}
_DEFAULT_BACKBONES = ("conv4", "sentence-transformers/all-MiniLM-L6-v2")
_BLANK_SECTOR = bytes(512)
_log = logging.getLogger(__name__)


def upgrade_run(version: int, fixed: Fields, about: Fields) -> None:
    """Brings the two parts of a ``run.json`` to format 3, in place."""
    if version >= 3 or not isinstance(settings := fixed.get("settings"), dict):
        return
    about["begun_by"] = _upgrade_settings(settings)
    about["written_in"] = about.pop("folder", None)
    about.setdefault("bits", 16)
    network, framing, base = (about.pop(name, None) for name in ("network", "framing", "encoder"))
    if network and framing:
        base = {"kind": "network", "network": network, "framing": framing, "size": settings.get("image_size")}
    elif framing and not base:
        base = {"kind": "features", "name": settings.get("backbone")}
    about["base_settings"] = base
    fits_head = settings.get("freeze") and settings.get("method") in ("supervised", "protonet")
    if fits_head and not about.get("tasks"):
        about["begun_by"] = _FIRST
        about["tasks"] = {settings.get("task") or "class": about.get("class_names")}
        if settings["method"] == "supervised":  # That release always drew test rows.
            settings["split"] = "train"


def upgrade_transfer(record: Any) -> Any:
    """The results of one source of a transfer. Before format 3, a target has no ``wrong`` rows."""
    if record["format_version"] < 2:
        record["begun_by"] = _upgrade_settings(record["fixed"]["training"])
        for target in record["targets"].values():
            target.setdefault("svm", "sklearn")
    return record


def split_ignoring_duplicates(digests: dict[str, str], ignoring: str, holding: str) -> bool:
    """Whether a transfer was begun before duplicates were held together, given the digests of both splits.

    Its record cannot tell, since later releases added sources to such a folder under their own settings.
    """
    return digests.get("splits") == ignoring != holding


def _upgrade_settings(settings: Fields) -> str:
    """Renames in place, and returns the release that wrote them."""
    settings["own_framing"] = settings.pop("framed", False)
    settings |= _TRAINING
    return _THIRD if "head" in settings else _FIRST


def as_begun(asked: Fields, stored: Fields, begun_by: str) -> Fields:
    """The settings to change so that a repeated command resumes, though its defaults have changed since."""
    if begun_by not in (_FIRST, _THIRD):
        return {}
    changes: Fields = dict(_TRAINING)
    if asked["freeze"] and asked["backbone"] is None and stored.get("backbone") in _DEFAULT_BACKBONES:
        changes["backbone"] = stored["backbone"]
    if asked["optimiser"] is None and stored.get("optimiser") == "adam":
        changes["optimiser"] = "adam"
    if asked["two_logits"] and (stored.get("augmentation"), asked["augmentation"]) in _RECIPES:
        _log.warning("This was begun with an earlier recipe for the paper, and goes on with that.")
        changes |= {"augmentation": stored["augmentation"], "grid": stored.get("grid")}
    had, wanted = ({key: own.get(key, x) for key, x in _DETAILS.items()} for own in (stored, asked | changes))
    if had == _DETAILS != wanted:
        _log.warning("This was begun without the details of the paper's code, and goes on without them.")
        changes |= _DETAILS
    if begun_by == _FIRST:  # It ignored the precision of a frozen run, and knew of no duplicates.
        changes["keep_copies"] = stored.get("keep_copies", False)
        if asked["freeze"]:
            changes["bfloat16"] = stored.get("bfloat16", False)
            changes["split"] = asked["split"] or stored.get("split")
    return changes


def to_compare_with(begun_by: str | None) -> Fields:
    """The settings that a new run needs for a fair comparison with one that this release began."""
    return _TRAINING if begun_by in (_FIRST, _THIRD) else {}


def upgrade_head(variables: Fields, line: dict[str, float]) -> Fields:
    """The variables of a frozen run. Release 0.1.0 kept one dense layer, and its accuracy in the log."""
    if "heads" in variables:
        return (
            variables if "labels" in variables.get("trust", ["labels"]) else _with_held_out_labels(variables)
        )
    prototypes = "prototypes" in variables
    layer = variables["prototypes"] if prototypes else variables["params"]["head"]
    weights, zeros = layer["kernel"], 0 * layer["kernel"][:, 0]
    head = {
        "choice": np.int32(2 if prototypes else 0),
        "scaling": {"centre": zeros, "factor": zeros + 1, "longest": np.float32(0 if prototypes else np.inf)},
        "rule": {
            "weights": weights,
            "bias": layer["bias"],
            "coefficients": weights[:0],
            "landmarks": 0,
            "sharpness": np.float32(1),
        },
        "held_out": dict.fromkeys(("predictions", "confidence", "likelihood"), np.zeros(0))
        | {"accuracy": line["accuracy"], "log_loss": line["loss"], "trained_share": 1.0, "majority": 0.0}
        | dict.fromkeys(("rows", "classes"), len(layer["bias"])),
    }
    return {"heads": {"0": head}, "landmarks": {"0": zeros[None][:0]}}


def _with_held_out_labels(variables: Fields) -> Fields:
    """Release 0.3.0 kept only whether each held-out row was right, which gives its label among two."""
    trust, heads = variables["trust"], [variables["heads"][str(x)] for x in range(len(variables["heads"]))]
    kept = {name: np.stack([x["held_out"][name] for x in heads], 1) for name in ("predictions", "likelihood")}
    of_two, called = np.array([[len(head["rule"]["bias"]) == 2 for head in heads]]), kept["predictions"]
    labels = np.where(trust["right"], called, np.where(of_two, 1 - called, -1))
    kept |= {"labels": np.where(np.isnan(trust["confidence"]), -1, labels), "calibrated": np.array(False)}
    return variables | {"trust": trust | kept}


def read_orbax(folder: Path) -> Fields:
    """The arrays of a checkpoint in format 1. Raises KeyError or ValueError if they are damaged.

    They have no digest, so a blank sector may be damage, or weights that are zero. Reading each file first
    also raises the system's own errors, which TensorStore reports as it does damage.
    """
    import tensorstore
    from flax.traverse_util import unflatten_dict

    blank = [path for path in folder.rglob("*") if path.is_file() and _BLANK_SECTOR in path.read_bytes()]
    metadata, leaves = json.loads((folder / "_METADATA").read_bytes()), dict[tuple[str, ...], Any]()
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}
    for leaf in metadata["tree_metadata"].values():
        keys, about = tuple(part["key"] for part in leaf["key_metadata"]), leaf["value_metadata"]
        if about["skip_deserialize"]:
            leaves[keys] = None if about["value_type"] == "None" else {}
            continue
        spec = {
            "driver": "zarr3" if metadata["use_zarr3"] else "zarr",
            "kvstore": {**store, "path": ".".join(keys)},
            "fill_missing_data_reads": False,
        }
        leaves[keys] = tensorstore.open(spec, read=True).result().read().result()
    if blank:
        _log.warning(
            "Part of %s is all zeros. A healthy run can have that, but this old format has no checksum to "
            "rule out a faulty copy. If the run's accuracy has changed, restore it from another copy.",
            blank[0],
        )
    return unflatten_dict(leaves)
