"""Takes a saved file apart, and puts it together again with right checksums, as a forger would."""

import hashlib
import json
import zipfile


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def document_of(path):
    return json.loads(members_of(path)["graph.json"])


def write_members(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def forge(path, changes, compression=zipfile.ZIP_STORED, **manifest):
    """Replaces some members by bytes, or by JSON. None removes one."""
    members = members_of(path) | changes
    old = json.loads(members.pop("manifest.json"))
    members = {
        name: data if isinstance(data, bytes) else json.dumps(data).encode()
        for name, data in members.items()
        if data is not None
    }
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    write_members(
        path, {"manifest.json": json.dumps(old | {"sha256": digests} | manifest), **members}, compression
    )


def graphs_in(document):
    return [document["graph"], *(graph for op in document["ops"] for graph in op.get("graphs", ()))]


def op_names(document):
    return {op["name"] for op in document["ops"] if "name" in op}
