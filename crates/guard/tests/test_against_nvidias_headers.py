"""Checks what the guard declares by hand against cuda.h, cudaTypedefs.h and nvml.h.

Each check is a pair of expressions, one in Rust over src/abi.rs and one in C over the headers. Both
are compiled and run, and must give the same number.
"""

import re
import subprocess
import sysconfig
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
ABI = (SOURCE / "abi.rs").read_text()
ALL_SOURCE = "".join(path.read_text() for path in SOURCE.rglob("*.rs"))
HEADERS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/include"
# The first word in backticks of the comment above an item is its name in C.
C_NAME = r"/// `([^`]+)`.*\n(?:\s*(?:///|#\[).*\n)*\s*"

RUST_PROGRAM = """
#![allow(dead_code, unused_imports)]
#[path = "{abi}"] mod abi;
use abi::*;
use std::ffi::{{c_char, c_int}};
use std::mem::offset_of;
fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {{ size_of::<F>() }}
fn main() {{ {lines} }}
"""
C_PROGRAM = """
#include <stddef.h>
#include <stdio.h>
#include <cudaTypedefs.h>
#include <nvml.h>
/* From libvdpau's header, which cuVDPAUCtxCreate needs and NVIDIA's package lacks. */
typedef uint32_t VdpDevice;
typedef void VdpGetProcAddress;
int main(void) {{ {lines} }}
"""


def constants():
    return [(name, name) for name in re.findall(r"pub const (\w+)", ABI)]


def aliases():
    found = re.findall(C_NAME + r"pub type (\w+)", ABI)
    return [(f"size_of::<{ours}>()", f"sizeof({theirs})") for theirs, ours in found]


def structs():
    """Each as its name in C, its name in Rust, and its body."""
    return re.findall(C_NAME + r"pub struct (\w+) \{([^}]*)\}", ABI)


def fields(body):
    return re.findall(C_NAME + r"pub (\w+):", body)


def layouts():
    for theirs, ours, body in structs():
        yield f"size_of::<{ours}>()", f"sizeof({theirs})"
        yield f"align_of::<{ours}>()", f"_Alignof({theirs})"
        for their_field, field in fields(body):
            yield f"offset_of!({ours}, {field})", f"offsetof({theirs}, {their_field})"
            yield (
                f"size_of_field(|it: &{ours}| &it.{field})",
                f"sizeof((({theirs} *) 0)->{their_field})",
            )


def prototypes():
    """The parameters of each function. CUDA's are by name and version, as the resolver has them."""
    typedefs = "".join(path.read_text() for path in HEADERS.glob("cuda*Typedefs.h"))
    found = re.findall(r"PFN_(\w+)\)\((.*)\);", typedefs)
    found += re.findall(r"DECLDIR (nvml\w+)\(([^)]*)\);", (HEADERS / "nvml.h").read_text())
    return {name: [] if text == "void" else text.split(",") for name, text in found}


def signatures():
    """Each function that the guard hooks or calls, as its key in `prototypes` and its types."""
    for since, name, text in re.findall(r"(\d+) fn (\w+)\(([^)]*)\)", ALL_SOURCE):
        stream_mode = "_ptsz" if name.endswith("_ptsz") else ""
        key = name if since == "0" else f"{name.split('_')[0]}_v{since}{stream_mode}"
        yield key, [argument.split(":")[1].strip() for argument in text.split(",") if argument]


def parameters():
    """The size of each, and of what it points to unless the guard only passes it on."""
    theirs = prototypes()
    for key, types in signatures():
        for ours, declaration in zip(types, theirs[key], strict=True):
            name = re.findall(r"\w+", declaration)[-1]
            value = f"((struct {{ {declaration}; }} *) 0)->{name} /* {key} */"
            yield f"size_of::<{ours}>()", f"sizeof({value})"
            if ours.startswith("*"):
                yield f"size_of::<{ours.split()[1]}>()", f"sizeof(*{value})"


class Headers(unittest.TestCase):
    def numbers_from(self, file_name, program, compiler):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / file_name).write_text(program)
        subprocess.run([*compiler, folder / file_name, "-o", folder / "print"], check=True)
        return subprocess.check_output([folder / "print"], text=True).split()

    def assert_agree(self, pairs):
        pairs = list(pairs)
        self.assertTrue(pairs)
        lines = "\n".join(f'println!("{{}}", ({ours}) as i64);' for ours, _ in pairs)
        program = RUST_PROGRAM.format(abi=SOURCE / "abi.rs", lines=lines)
        in_rust = self.numbers_from("print.rs", program, ["rustc", "--edition=2024"])
        lines = "\n".join(f'printf("%lld\\n", (long long) ({theirs}));' for _, theirs in pairs)
        in_c = self.numbers_from("print.c", C_PROGRAM.format(lines=lines), ["cc", f"-I{HEADERS}"])
        wrong = [
            f"{ours} is {our_value}, but {theirs} is {their_value}"
            for (ours, theirs), our_value, their_value in zip(pairs, in_rust, in_c, strict=True)
            if our_value != their_value
        ]
        self.assertEqual(wrong, [])

    def test_constants(self):
        self.assert_agree(constants())

    def test_types_and_layouts(self):
        self.assert_agree([*aliases(), *layouts()])

    def test_parameters(self):
        self.assertEqual(len(list(signatures())), len(re.findall(r"\d fn (?:cu|nvml)", ALL_SOURCE)))
        self.assert_agree(parameters())

    def test_every_public_item_of_abi_rs_has_a_name_in_c(self):
        checked = len(constants()) + len(aliases())
        checked += sum(1 + len(fields(body)) for _, _, body in structs())
        self.assertEqual(checked, len(re.findall(r"^ *pub ", ABI, re.MULTILINE)))

    def test_no_other_file_declares_a_layout(self):
        with_layouts = [path for path in SOURCE.rglob("*.rs") if "repr(C)" in path.read_text()]
        self.assertEqual(with_layouts, [SOURCE / "abi.rs"])


if __name__ == "__main__":
    unittest.main()
