"""The members of a Stable-Baselines3 zip, and the tensors in them. Sizes are checked before anything is unpacked."""

import io
import pickle
import re
import warnings
import zipfile
from pathlib import Path, PurePosixPath

import torch

from zoo.base.untrusted import read_file, require_file, require_size
from zoo.errors import UsageError, quoted
from zoo.policy import Tensors
from zoo_agents.imported.pickles import PERSISTENT_ID, Reader
from zoo_agents.imported.sources import DATA, MAX_PICKLE_BYTES, MAX_ZIP_BYTES, MEMBERS, POLICY, models_among

# Weights hardly compress, so a member that is both large and this much smaller when packed is a bomb.
MAX_PACKING = 100
HARMLESS_BYTES = 16 << 20
_TENSOR_NAMES = re.compile(
    r"collections\.OrderedDict|torch\._utils\._rebuild_(tensor_v2|parameter)|torch\.(cuda\.)?[A-Za-z0-9]+Storage"
)
_PICKLES_OF_OLD_FORMAT = 5


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo, limit: int) -> bytes:
    name = f"The member {quoted(member.filename)}"
    require_size(name, member.file_size, limit)
    require_size(f"{name}, once unpacked,", member.file_size, max(HARMLESS_BYTES, member.compress_size * MAX_PACKING))
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # The others cannot be read in part.
        raise ValueError(f"{quoted(member.filename)} has an unusual compression")
    with archive.open(member) as file:
        return file.read(member.file_size)


def _members_of_model(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    """By name. A model that was unpacked and zipped again lies in a folder, which Windows may end with a backslash."""
    members = {PurePosixPath(member.filename.replace("\\", "/")): member for member in archive.infolist()}
    # Torch's files are zips too, so in a zip that is cut short, the index of one of those is found.
    if members and min(member.header_offset for member in members.values()) > 0:
        raise ValueError("its end is missing")
    names = set(map(str, members))
    folders = [name.parent for name in members if name.name == POLICY and str(name.with_name(DATA)) in names]
    if len(folders) == 1:
        return {name.name: member for name, member in members.items() if name.parent == folders[0]}
    if inside := models_among(names):
        raise UsageError(f"{path} holds {quoted(sorted(inside))}. Unpack it, and give the path of one model.")
    if any(name.name == "parameter_list" for name in members):
        raise UsageError(f"{path} is a model of Stable-Baselines 2, for TensorFlow. Only version 3 can be read.")
    raise UsageError(f"{path} is not a Stable-Baselines3 model: it holds no {DATA} with a {POLICY} beside it.")


def read_members(path: Path) -> dict[str, bytes]:
    """Those members that matter, from a zip or from the folder that it was unpacked into."""
    if path.is_dir():
        return {name: read_file(path / name, limit) for name, limit in MEMBERS.items() if (path / name).exists()}
    require_file(path, MAX_ZIP_BYTES)
    with zipfile.ZipFile(path) as archive:
        by_name = _members_of_model(archive, path)
        return {name: _unpack(archive, by_name[name], limit) for name, limit in MEMBERS.items() if name in by_name}


def _pickles_in(data: bytes) -> Reader:
    """A reader that has been through the pickles of a file in either of torch's formats."""
    if not data.startswith(b"PK\x03\x04"):
        reader = Reader(data)
        for _ in range(_PICKLES_OF_OLD_FORMAT):
            reader.read()
        return reader
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > len(data):
            raise ValueError("its tensors claim more bytes than it has")
        (index,) = [member for member in members if member.filename.lower().endswith("/data.pkl")]
        reader = Reader(_unpack(archive, index, MAX_PICKLE_BYTES))
    reader.read()
    return reader


def _require_only_tensors(name: str, data: bytes) -> None:
    """`weights_only` runs no code, but it would still allocate whatever a file asks for."""
    stored: dict[str, int] = {}
    for record in _pickles_in(data).records:
        if record.name == PERSISTENT_ID:
            assert record.args
            _, _, key, _, count = record.args[0][:5]
            if not isinstance(key, str) or type(count) is not int or count < 0:
                raise ValueError("a tensor's size is malformed")
            stored[key] = max(count, stored.get(key, 0))
        elif not _TENSOR_NAMES.fullmatch(record.name) or (record.args is not None and "Storage" in record.name):
            raise UsageError(f"{name} asks for {quoted(record.name)}, which is not a tensor. Nothing was run.")
        elif record.args and record.short_name == "OrderedDict":
            raise ValueError("its table of tensors is malformed")
    if sum(stored.values()) > len(data):
        raise ValueError("its tensors claim more bytes than it has")


def read_tensors(name: str, data: bytes) -> Tensors:
    """On the CPU and as float32, wherever they were saved from."""
    _require_only_tensors(name, data)
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # Torch's own message advises loading it unsafely.
        raise ValueError(f"torch cannot read {name} as plain tensors") from error
    tensors = {key: value for key, value in loaded.items() if value is not None}
    if not all(isinstance(key, str) and isinstance(value, torch.Tensor) for key, value in tensors.items()):
        raise ValueError(f"{name} holds more than tensors")
    # A view can be far larger than its storage. At four bytes a number, this allows a shared one eight names.
    if sum(tensor.numel() for tensor in tensors.values()) > 2 * len(data):
        raise ValueError("its tensors claim more bytes than it has")
    return {key: tensor.detach().float() for key, tensor in tensors.items()}
