//! Which vector instructions the kernels may use.

use std::{fmt, str::FromStr};

use fearless_simd::Level;
use serde::{Deserialize, Serialize};

use super::{Kernel, scalar};

/// A family of kernels. Within one architecture, a later variant is faster than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstructionSet {
    /// The plain reference, on any processor.
    Scalar,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// x86-64 with VNNI at 256 bits: Intel since Alder Lake, the N100 included.
    AvxVnni,
    /// x86-64 with AVX-512 and VNNI: Cascade Lake, Zen 4 and later.
    Avx512Vnni,
    /// Any AArch64 processor.
    Neon,
    /// AArch64 with `sdot`: Cortex-A55, Cortex-A75 and later.
    NeonDot,
}

impl InstructionSet {
    const ALL: [Self; 6] = [Self::Scalar, Self::Avx2, Self::AvxVnni, Self::Avx512Vnni, Self::Neon, Self::NeonDot];

    /// The sets that this processor runs, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&set| Kernels::new(set).is_some())
    }

    /// The fastest set of this processor that is no faster than `cap`, or `None` if `cap` is of another architecture.
    pub(crate) fn fastest(cap: Option<Self>) -> Option<Self> {
        let foreign = match cap {
            Some(Self::Avx2 | Self::AvxVnni | Self::Avx512Vnni) => !cfg!(target_arch = "x86_64"),
            Some(Self::Neon | Self::NeonDot) => !cfg!(target_arch = "aarch64"),
            Some(Self::Scalar) | None => false,
        };
        Self::available().filter(|&set| !foreign && cap.is_none_or(|cap| set <= cap)).last()
    }

    /// The name used on the command line and in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Avx2 => "avx2",
            Self::AvxVnni => "avx-vnni",
            Self::Avx512Vnni => "avx512-vnni",
            Self::Neon => "neon",
            Self::NeonDot => "neon-dot",
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for InstructionSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|set| set.name() == text);
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// The kernels of one instruction set. Holding them proves that the processor runs it.
#[derive(Clone, Copy)]
pub struct Kernels {
    /// Which set this is.
    pub set: InstructionSet,
    /// For the loops around the products.
    pub(super) level: Level,
    /// `f32` by `f32`.
    pub floats: Kernel<f32, f32, f32>,
    /// 16 bits by 16 bits.
    pub words: Kernel<i16, i16, i32>,
    /// The same for Winograd's tiles. It may need a [study](Kernel::study), and any input plus any weight must fit 16 bits.
    pub tiles: Kernel<i16, i16, i32>,
    /// 16 bits by int8.
    pub words_by_bytes: Kernel<i16, i8, i32>,
    /// 8 bits by int8, where an instruction does that exactly. Elsewhere bytes are widened to words.
    pub bytes: Option<Kernel<u8, i8, i32>>,
    /// Whether `bytes` reads its input as signed.
    pub signed_bytes: bool,
}

impl Kernels {
    /// All that this processor runs, also those that are chosen only on another maker's.
    pub fn all() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let others = super::avx512::kernels(!super::paired::pays());
        #[cfg(not(target_arch = "x86_64"))]
        let others = None;
        InstructionSet::ALL.into_iter().filter_map(Self::new).chain(others)
    }

    /// `None` if this processor lacks the set.
    pub fn new(set: InstructionSet) -> Option<Self> {
        match set {
            InstructionSet::Scalar => Some(scalar::kernels()),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => super::avx2::kernels(),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::AvxVnni => super::avx_vnni::kernels(),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512Vnni => super::avx512::kernels(super::paired::pays()),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => Some(super::neon::kernels()),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::NeonDot => super::neon::kernels_with_dot(),
            _ => None,
        }
    }
}
