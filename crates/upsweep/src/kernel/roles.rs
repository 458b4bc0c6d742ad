//! One thing for each tile of a pass.

use super::{Tile, Tiles};

/// How many roles there are, and how many of them are read. Those come first, and the others are written.
pub const ROLES: usize = 5;
pub const INPUTS: usize = 3;

/// A `C` for each of [`Tiles`] that is there.
#[derive(Clone, Copy)]
pub struct Roles<C> {
    pub factors: Option<C>,
    pub addends: Option<C>,
    pub prefixes: Option<C>,
    pub states: Option<C>,
    pub gradients: Option<C>,
}

impl<'a, L: Copy> Tiles<'a, L> {
    #[inline(always)]
    pub fn roles(&self) -> Roles<Tile<'a, L>> {
        let Self { factors, addends, prefixes, states, gradients, .. } = *self;
        Roles { factors, addends, prefixes, states, gradients }
    }
}

impl<C> Roles<C> {
    /// Changes each, knowing the number of its role.
    #[inline(always)]
    pub fn map<D>(self, mut change: impl FnMut(usize, C) -> D) -> Roles<D> {
        // `Option::map` may not be inlined, and would then lack the instruction set.
        macro_rules! changed {
            ($($role:ident $number:literal),*) => {
                Roles { $($role: if let Some(each) = self.$role { Some(change($number, each)) } else { None }),* }
            };
        }
        changed!(factors 0, addends 1, prefixes 2, states 3, gradients 4)
    }

    #[inline(always)]
    pub fn as_mut(&mut self) -> Roles<&mut C> {
        let Self { factors, addends, prefixes, states, gradients } = self;
        Roles {
            factors: factors.as_mut(),
            addends: addends.as_mut(),
            prefixes: prefixes.as_mut(),
            states: states.as_mut(),
            gradients: gradients.as_mut(),
        }
    }

    #[inline(always)]
    pub fn inputs(self) -> Self {
        Self { states: None, gradients: None, ..self }
    }

    #[inline(always)]
    pub fn outputs(self) -> Self {
        Self { factors: None, addends: None, prefixes: None, ..self }
    }
}
