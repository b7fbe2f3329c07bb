//! Dense and convolution arithmetic. Public only for the tests and benchmarks, and not a stable interface.
//!
//! Every layer comes down to [`Kernel::multiply`], whose inner loops are written for each instruction set. The code
//! around it is written once. A layer never changes after it is made, so any number of plans may share it.

mod aligned;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod avx_vnni;
mod block;
mod convolution;
mod dense;
mod direct;
mod epilogue;
mod instruction_set;
mod layer;
mod multiply;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pages;
#[cfg(target_arch = "x86_64")]
mod paired;
#[cfg(target_arch = "x86_64")]
mod pipelined;
mod pointwise;
mod scalar;
mod threads;
mod values;
#[cfg(target_arch = "x86_64")]
mod vnni;
mod winograd;

pub use aligned::Aligned;
pub(crate) use aligned::{bytes_for, carve};
pub use convolution::{ConvolutionShape, Fusion, plan_convolution};
pub use dense::{DenseShape, plan_dense};
pub use instruction_set::{InstructionSet, Kernels};
pub use layer::{Arithmetic, Call, Cost, Finish, Layer, Passes, WeightKind};
pub use multiply::{Kernel, PANEL, PanelPlaces, Rows};
pub(crate) use pages::prepare_pages;
pub use pointwise::{ABSENT, Change, Operand, Pointwise, mean, round_to_own_range};
pub use threads::{Panicked, Threads};
pub use values::{Quantization, Storage};
