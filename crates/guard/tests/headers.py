"""Checks what a file of the guard declares by hand against a vendor's headers.

Each check is a pair of expressions, one in Rust over that file and one in C over the headers. Both
are compiled and run, and must give the same number.
"""

import re
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
ALL_SOURCE = "".join(path.read_text() for path in SOURCE.rglob("*.rs"))
# The first word in backticks of the comment above an item is its name in C.
C_NAME = r"/// `([^`]+)`.*\n(?:\s*(?:///|#\[).*\n)*\s*"

RUST_PROGRAM = """
#![allow(dead_code, unused_imports)]
#[path = "{source}/abi.rs"] mod abi;
#[path = "{source}/hsa_abi.rs"] mod hsa_abi;
use abi::*;
use hsa_abi::*;
use std::ffi::{{c_char, c_int}};
use std::mem::offset_of;
fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {{ size_of::<F>() }}
fn main() {{ {lines} }}
"""
C_PROGRAM = """
#include <stddef.h>
#include <stdio.h>
{preamble}
int main(void) {{ {lines} }}
"""


def constants(abi):
    return [(name, name) for name in re.findall(r"pub const (\w+)", abi)]


def aliases(abi):
    found = re.findall(C_NAME + r"pub type (\w+)", abi)
    return [(f"size_of::<{ours}>()", f"sizeof({theirs})") for theirs, ours in found]


def types_in(parameters):
    """Of a function in the guard's source."""
    return [one.split(":")[1].strip() for one in parameters.split(",") if one.strip()]


def parameter_sizes(function, our_types, declarations):
    """The size of each, and of what it points to unless the guard only passes it on."""
    for ours, declaration in zip(our_types, declarations, strict=True):
        callback = re.search(r"\(\*(\w+)\)", declaration)
        name = callback[1] if callback else re.findall(r"\w+", declaration)[-1]
        value = f"((struct {{ {declaration}; }} *) 0)->{name} /* {function} */"
        yield f"size_of::<{ours}>()", f"sizeof({value})"
        if ours.startswith("*"):
            yield f"size_of::<{ours.split()[1]}>()", f"sizeof(*{value})"


class HeaderTest(unittest.TestCase):
    """A subclass names the `include_folder`, and the `preamble` that includes the headers."""

    def numbers_from(self, file_name, program, compiler):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / file_name).write_text(program)
        subprocess.run([*compiler, folder / file_name, "-o", folder / "print"], check=True)
        return subprocess.check_output([folder / "print"], text=True).split()

    def assert_agree(self, pairs):
        pairs = list(pairs)
        self.assertTrue(pairs)
        lines = "\n".join(f'println!("{{}}", ({ours}) as i64);' for ours, _ in pairs)
        program = RUST_PROGRAM.format(source=SOURCE, lines=lines)
        in_rust = self.numbers_from("print.rs", program, ["rustc", "--edition=2024"])
        lines = "\n".join(f'printf("%lld\\n", (long long) ({theirs}));' for _, theirs in pairs)
        program = C_PROGRAM.format(preamble=self.preamble, lines=lines)
        in_c = self.numbers_from("print.c", program, ["cc", f"-I{self.include_folder}"])
        wrong = [
            f"{ours} is {our_value}, but {theirs} is {their_value}"
            for (ours, theirs), our_value, their_value in zip(pairs, in_rust, in_c, strict=True)
            if our_value != their_value
        ]
        self.assertEqual(wrong, [])
