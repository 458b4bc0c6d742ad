//! The processor's floating-point mode.
//!
//! Frameworks turn on flush-to-zero, and a new thread inherits its parent's mode. The range
//! guards count on subnormals, and results must not depend on which thread did the work.

/// Holds this thread in the IEEE default mode, and restores the previous one when dropped.
pub struct DefaultFloatMode(register::Word);

impl DefaultFloatMode {
    pub fn enter() -> Self {
        let previous = register::read();
        if previous & register::CONTROLS != 0 {
            register::write(previous & !register::CONTROLS);
        }
        Self(previous)
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        if self.0 & register::CONTROLS != 0 {
            register::write(self.0);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Word = u32;
    /// MXCSR: flush to zero, rounding direction, denormals are zero.
    pub const CONTROLS: Word = 1 << 15 | 3 << 13 | 1 << 6;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: stores four bytes into `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: sets the mode that Rust assumes, or gives the caller's back.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Word = u64;
    /// FPCR: flush to zero, rounding direction, flush half precision to zero.
    pub const CONTROLS: Word = 1 << 24 | 3 << 22 | 1 << 19;

    pub fn read() -> Word {
        let word;
        // SAFETY: only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: sets the mode that Rust assumes, or gives the caller's back.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Word = u32;
    pub const CONTROLS: Word = 0;

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
