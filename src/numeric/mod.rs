//! Arithmetic on images and the ledger of memory, with no knowledge of MRI or of networks.

/// Compiles `$work` for each level of vector instructions that we use, and runs it at `$level`.
macro_rules! dispatch {
    ($level:expr, $simd:pat => $work:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx512(simd) => dispatch!(@at simd, $simd => $work),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx2(simd) => dispatch!(@at simd, $simd => $work),
            #[cfg(target_arch = "x86_64")]
            level => {
                let Some(simd) = level.as_sse2() else { unreachable!("every x86-64 processor has SSE2") };
                dispatch!(@at simd, $simd => $work)
            }
            #[cfg(not(target_arch = "x86_64"))]
            level => fearless_simd::dispatch!(level, $simd => $work),
        }
    };
    (@at $token:ident, $simd:pat => $work:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize($token, #[inline(always)] || $work)
    }};
}

pub(crate) mod blocks;
pub(crate) mod complex;
pub(crate) mod covariance;
pub(crate) mod filter;
pub(crate) mod fourier;
pub(crate) mod lanes;
pub(crate) mod matrix;
pub mod memory;
pub(crate) mod nufft;
pub(crate) mod phase;
pub(crate) mod resample;
mod semicircle;
pub(crate) mod square;
pub(crate) mod transpose;
pub(crate) mod vector;
pub(crate) mod wide;
