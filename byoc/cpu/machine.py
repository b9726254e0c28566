"""The processors that we make code for, and LLVM's part in making and loading it."""

import functools
import itertools
import re
from dataclasses import dataclass, replace
from typing import Any

import llvmlite.binding as llvm

from byoc.errors import TargetError, ToolError


@dataclass(frozen=True)
class InstructionSet:
    name: str
    architecture: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...] = ()
    """The features, by LLVM's names. Code uses no others, so it is safe on any host that has these."""

    @property
    def is_scalar(self) -> bool:
        """Whether it is a microcontroller's: no vectors, 32-bit addresses, aligned loads and one thread.

        LLVM spells a vector out lane by lane there, so short vectors serve to unroll loops.
        """
        return self.architecture in _MICROCONTROLLERS


_MICROCONTROLLERS = {"riscv32": "rv32im", "thumb": "thumb"}
"""The default instruction set of each of these architectures."""


_AVX2 = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "popcnt")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# The best of each architecture comes first.
INSTRUCTION_SETS = {
    each.name: each
    for each in (
        InstructionSet("avx512-vnni", "x86_64", 64, 32, (*_AVX512, "avx512vnni")),
        InstructionSet("avx512", "x86_64", 64, 32, _AVX512),
        InstructionSet("avx-vnni", "x86_64", 32, 16, (*_AVX2, "avxvnni")),
        InstructionSet("avx2", "x86_64", 32, 16, _AVX2),
        InstructionSet("neon-dot", "aarch64", 16, 32, ("neon", "dotprod")),
        InstructionSet("neon", "aarch64", 16, 32, ("neon",)),
        InstructionSet("portable", "", 16, 16),
        InstructionSet("rv32imafc", "riscv32", 4, 28, ("m", "a", "f", "c")),
        InstructionSet("rv32imc", "riscv32", 4, 28, ("m", "c")),
        InstructionSet("rv32im", "riscv32", 4, 28, ("m",)),
        InstructionSet("rv32i", "riscv32", 4, 28),
        # The triple says which Cortex-M it is, and whether that has a floating-point unit.
        InstructionSet("thumb", "thumb", 4, 14),
    )
}

PROCESSORS = {
    processor: instruction_set
    for instruction_set, processors in {
        "avx512-vnni": "cascadelake icelake-server tigerlake sapphirerapids znver4 znver5",
        "avx512": "skylake-avx512",
        "avx-vnni": "alderlake meteorlake",
        "avx2": "haswell skylake znver2 znver3",
        "neon-dot": "cortex-a55 cortex-a76 neoverse-n1 neoverse-v1 neoverse-v2 apple-m1",
        "neon": "cortex-a53 cortex-a72",
    }.items()
    for processor in processors.split()
}

# Every processor with AVX-512 VNNI after Cascade Lake can also permute the bytes of a whole vector.
BYTE_PERMUTES = "avx512vbmi"

_BASELINES = {"x86_64": "x86-64", "aarch64": "generic", "riscv32": "generic-rv32", "thumb": "generic"}
_IN_ORDER = {"riscv32": "rocket-rv32"}  # Five stages and no bypass from a multiply, like most small cores.
_CORTEX_M = r"thumbv(6m|7m|7em|8m\.base|8m\.main|8\.1m\.main)"


def _architecture(triple: str) -> str:
    name = triple.partition("-")[0]
    if re.fullmatch(_CORTEX_M, name):
        return "thumb"
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


@functools.cache
def _host_features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def runs_here(isa: InstructionSet) -> bool:
    same_architecture = isa.architecture in ("", _architecture(llvm.get_process_triple()))
    return same_architecture and _host_features().issuperset(isa.features)


def _with_byte_permutes(isa: InstructionSet) -> InstructionSet:
    return replace(isa, features=(*isa.features, BYTE_PERMUTES)) if isa.name == "avx512-vnni" else isa


@dataclass(frozen=True)
class Machine:
    """What code is made for. It is all that the cache needs to know of a processor."""

    triple: str
    isa: InstructionSet
    tune: str = "generic"
    """The processor whose timings LLVM schedules for."""
    emulated: bool = False
    """Keep the set's tiles and layouts but spell its dot products portably, to test them anywhere."""
    exported: bool = False
    """The code may be taken to any processor that has the set."""

    @classmethod
    def named(cls, cpu: str = "native", triple: str | None = None) -> "Machine":
        """`cpu` is "native", an instruction set or a processor. The triple is the host's by default."""
        host = llvm.get_process_triple()
        triple = triple or host
        architecture = _architecture(triple)
        system = re.search("linux|darwin|macos|bsd|none|elf", triple)
        well_formed = re.fullmatch(r"[\w.]+(-[\w.]+){1,3}", triple) and not triple.startswith("thumb-")
        if architecture not in _BASELINES or not system or not well_formed:
            raise TargetError(
                "target cpu makes code for x86_64 and aarch64 on Unix, and for microcontrollers such as "
                f"riscv32-none-elf and thumbv7em-none-eabihf; not for {triple!r}"
            )
        # LLVM takes the second part for a vendor, and would then miss the calling convention in the third.
        triple = re.sub(r"^([^-]+)-(none-[^-]+)$", r"\1-unknown-\2", triple)
        if cpu == "native" and architecture == _architecture(host):
            best = next(filter(runs_here, INSTRUCTION_SETS.values()))
            best = _with_byte_permutes(best) if BYTE_PERMUTES in _host_features() else best
            return cls(triple, best, llvm.get_host_cpu_name())
        if cpu == "portable":
            cpu = _MICROCONTROLLERS.get(architecture, cpu)
        isa = INSTRUCTION_SETS.get(PROCESSORS.get(cpu, cpu))
        if isa is None or isa.architecture not in ("", architecture):
            sets = [
                name for name, each in INSTRUCTION_SETS.items() if each.architecture in ("", architecture)
            ]
            known = ", ".join([*sets, *(name for name, each in PROCESSORS.items() if each in sets)])
            raise TargetError(f"target cpu: for {architecture}, cpu must be one of {known}; not {cpu!r}")
        if cpu in PROCESSORS and cpu != "cascadelake":
            isa = _with_byte_permutes(isa)
        return cls(triple, isa, cpu if cpu in PROCESSORS else _IN_ORDER.get(architecture, "generic"))

    @property
    def architecture(self) -> str:
        return _architecture(self.triple)

    @property
    def native_features(self) -> tuple[str, ...]:
        """The features whose instructions generated code may name."""
        return () if self.emulated else self.isa.features

    @property
    def permutes_bytes(self) -> bool:
        return BYTE_PERMUTES in self.native_features

    @property
    def has_idle_adders(self) -> bool:
        """Whether it adds two vectors of floats while it multiplies two, and has the registers for that."""
        return self.tune.startswith("znver") and self.isa.registers >= 32

    @property
    def has_fast_subnormals(self) -> bool:
        """Whether subnormal floats cost no more than others. On some processors they cost a hundred times."""
        return self.tune == "znver5" and not self.exported

    @property
    def attributes(self) -> str:
        """The attributes of every function. Without the widths, LLVM halves 512-bit vectors for Intel."""
        if self.isa.is_scalar:
            return f'nounwind optsize "tune-cpu"="{self.tune}"'
        bits = 8 * self.isa.vector_bytes
        widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        return f'nounwind "tune-cpu"="{self.tune}" {widths}'

    def object_code(self, source: str, *others: str) -> bytes:
        """The `others` are modules that define functions for `source`. The object keeps those to itself."""
        module = self.module(source)
        for other in map(self.module, others):
            defined = [each for each in other.functions if not each.is_declaration]
            names = [each.name for each in defined if each.linkage is llvm.Linkage.external]
            module.link_in(other)
            for name in names:
                module.get_function(name).linkage = llvm.Linkage.internal
        return _target_machine(self).emit_object(module)

    def assembly(self, source: str) -> str:
        return _target_machine(self).emit_assembly(self.module(source))

    def new_target(self) -> Any:
        """LLVM's target machine, which only one thread may use at a time."""
        return _target_machine.__wrapped__(self)

    def module(self, source: str, context: Any = None) -> Any:
        """LLVM IR, parsed and ready to compile. It lives in LLVM's global context unless given another."""
        target = _target_machine(self)
        module = llvm.parse_assembly(f'target triple = "{self.triple}"\n{source}', context)
        module.data_layout = str(target.target_data)
        module.verify()
        # The builder has vectorized and unrolled already. LLVM's middle end would only cost time.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
        return module


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@functools.cache
def _target_machine(machine: Machine) -> Any:
    _initialize()
    features = (Machine.named() if machine.emulated else machine).isa.features
    if machine.architecture == "thumb" and machine.triple.endswith("hf"):
        features = (*features, "vfp4d16sp")  # The least that any Cortex-M's floating-point unit has.
    try:
        target = llvm.Target.from_triple(machine.triple)
    except RuntimeError as error:
        raise ToolError(f"this build of llvmlite cannot make code for {machine.triple}") from error
    return target.create_target_machine(
        _BASELINES[machine.architecture],
        ",".join(f"+{feature}" for feature in features),
        reloc="pic",
        codemodel="small",
    )


@functools.cache
def _jit() -> Any:
    _initialize()
    return llvm.create_lljit_compiler(use_jit_link=True)


_libraries = itertools.count()

ObjectCode = bytes | tuple[bytes, ...]
"""One object file, or several."""


@functools.lru_cache(64)  # LLVM keeps a few kilobytes of each library for good.
def load(code: ObjectCode, *symbols: str) -> Any:
    """Link code into this process. The result maps symbols to addresses, and unloads it when dropped."""
    library = llvm.JITLibraryBuilder().add_current_process()
    for object_file in [code] if isinstance(code, bytes) else code:
        library.add_object_img(object_file)
    for symbol in symbols:
        library.export_symbol(symbol)
    return library.link(_jit(), f"byoc{next(_libraries)}")
