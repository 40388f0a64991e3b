"""Writes Outlook's `.msg`, which is a compound file as in Microsoft's MS-CFB."""

import struct

_END, _FREE, _TABLE = 0xFFFFFFFE, 0xFFFFFFFF, 0xFFFFFFFD


def folder(properties, header=8, **inner):
    """`properties` are by number: text, bytes, a number, or a folder."""
    streams, table = {}, bytes(header)
    for key, value in properties.items():
        if isinstance(value, int):
            table += struct.pack("<HHIQ", 3 if value < 2**32 else 0x40, key, 6, value)
        elif isinstance(value, str):
            streams[f"__substg1.0_{key:04X}001F"] = value.encode("utf-16-le")
            table += struct.pack("<HHIQ", 0x1F, key, 6, 2 * len(value) + 2)
        else:
            kind = 0xD if isinstance(value, dict) else 0x102
            streams[f"__substg1.0_{key:04X}{kind:04X}"] = value
            table += struct.pack("<HHIQ", kind, key, 6, len(value))
    for name, folders in inner.items():
        streams |= {f"__{name}_version1.0_#{at:08X}": each for at, each in enumerate(folders)}
    return streams | {"__properties_version1.0": table}


def compound(root):
    sectors, small = _Chains(512), _Chains(64)
    entries = []

    def add(name, content, kind):
        entries.append(entry := {"name": name, "kind": kind, "next": _FREE, "child": _FREE})
        index, entry["start"], entry["size"] = len(entries) - 1, 0, 0
        if isinstance(content, bytes):
            entry["start"] = (small if len(content) < 4096 else sectors).add(content)
            entry["size"] = len(content)
            return index
        for own in sorted(content, key=lambda each: (len(each), each.upper()), reverse=True):
            child = add(own, content[own], 2 if isinstance(content[own], bytes) else 1)
            entries[child]["next"], entry["child"] = entry["child"], child
        return index

    add("Root Entry", root, 5)
    entries[0] |= {"start": sectors.add(small.data), "size": len(small.data)}
    small_table = sectors.add(small.table())
    directory = sectors.add(b"".join(map(_entry, entries)))
    first, count = len(sectors.links), len(sectors.links) // 127 + 1
    sectors.links += [_TABLE] * count
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack("<16x5H10x", 62, 3, 0xFFFE, 9, 6)
    small_count = len(small.table()) // 512
    header += struct.pack("<8I", count, directory, 0, 4096, small_table, small_count, _END, 0)
    header += struct.pack("<109I", *range(first, first + count), *[_FREE] * (109 - count))
    return header + sectors.data + sectors.table()


class _Chains:
    def __init__(self, size):
        self.size, self.data, self.links = size, b"", []

    def add(self, data):
        start, count = len(self.links), -(-len(data) // self.size)
        self.data += data.ljust(count * self.size, b"\0")
        self.links += [*range(start + 1, start + count), _END][:count]
        return start if count else _END

    def table(self):
        links = self.links + [_FREE] * (-len(self.links) % 128)
        return struct.pack(f"<{len(links)}I", *links)


def _entry(entry):
    name = (entry["name"] + "\0").encode("utf-16-le")
    links = entry["kind"], 1, _FREE, entry["next"], entry["child"]
    return struct.pack("<64sHBB3I36xIQ", name, len(name), *links, entry["start"], entry["size"])
