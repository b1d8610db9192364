"""Checks what the guard declares by hand against cuda.h, cudaTypedefs.h and nvml.h."""

import re
import sysconfig
import unittest
from pathlib import Path

from headers import (
    ALL_SOURCE,
    C_NAME,
    SOURCE,
    HeaderTest,
    aliases,
    constants,
    parameter_sizes,
    types_in,
)

ABI = (SOURCE / "abi.rs").read_text()
HEADERS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/include"
PREAMBLE = """
#include <cudaTypedefs.h>
#include <nvml.h>
/* From libvdpau's header, which cuVDPAUCtxCreate needs and NVIDIA's package lacks. */
typedef uint32_t VdpDevice;
typedef void VdpGetProcAddress;
"""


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
    for since, name, text in re.findall(r"(\d+) fn ((?:cu|nvml)\w+)\(([^)]*)\)", ALL_SOURCE):
        stream_mode = "_ptsz" if name.endswith("_ptsz") else ""
        key = name if since == "0" else f"{name.split('_')[0]}_v{since}{stream_mode}"
        yield key, types_in(text)


def parameters():
    theirs = prototypes()
    for key, types in signatures():
        yield from parameter_sizes(key, types, theirs[key])


class Headers(HeaderTest):
    include_folder = HEADERS
    preamble = PREAMBLE

    def test_constants(self):
        self.assert_agree(constants(ABI))

    def test_types_and_layouts(self):
        self.assert_agree([*aliases(ABI), *layouts()])

    def test_parameters(self):
        self.assertEqual(len(list(signatures())), len(re.findall(r"\d fn (?:cu|nvml)", ALL_SOURCE)))
        self.assert_agree(parameters())

    def test_the_layouts_with_which_slurmstepd_sets_a_cap(self):
        raw = (SOURCE / "../../vendor/src/nvidia/raw.rs").read_text()
        fields = re.findall(r"(\w+): (.*),", re.search(r"struct MemoryLimits {([^}]*)}", raw)[1])
        mirror = "#[repr(C)] struct Limits { " + ", ".join(map(": ".join, fields)) + " }"
        names = {"cgroup": "nameSpace", "soft": "softLimit", "hard": "hardLimit"}
        pairs = [("u64::MAX", "NVML_DEVICE_MEMORY_LIMIT_MAX")]
        for kind, known in [("Set", names), ("Get", names | {"used": "currentUsed"})]:
            for ours, theirs in known.items():
                in_c = f"offsetof(nvml{kind}MemoryLimits_v1_t, {theirs})"
                pairs.append((f"{{ {mirror} offset_of!(Limits, {ours}) }}", in_c))
        pairs.append((f"{{ {mirror} size_of::<Limits>() }}", "sizeof(nvmlGetMemoryLimits_v1_t)"))
        self.assert_agree(pairs)

    def test_every_public_item_of_abi_rs_has_a_name_in_c(self):
        checked = len(constants(ABI)) + len(aliases(ABI))
        checked += sum(1 + len(fields(body)) for _, _, body in structs())
        self.assertEqual(checked, len(re.findall(r"^ *pub ", ABI, re.MULTILINE)))

    def test_no_other_file_declares_a_layout(self):
        with_layouts = [path for path in SOURCE.rglob("*.rs") if "repr(C)" in path.read_text()]
        self.assertEqual(with_layouts, [SOURCE / "abi.rs"])


if __name__ == "__main__":
    unittest.main()
