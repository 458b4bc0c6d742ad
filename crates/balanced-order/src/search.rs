//! Backtracking to an optimal order, as an exact cover.
//!
//! A family of `p` pairs stays within 1 exactly if each aligned block of `p` triples holds every pair.
//! The ends of all families' blocks cut the order into *segments*, inside which the order is free.
//! So a *choice* puts a triple in a segment, and the *needs* to be met once each are: every triple,
//! and every pair in every block. The segments then have the right lengths, as the blocks do.

use crate::{Error, Family, Result, Sizes, Triple, nested_loops};

pub(crate) fn search(
    sizes: Sizes,
    families: &[Family],
    budget: u64,
    stop: &mut dyn FnMut() -> bool,
) -> Result<Vec<Triple>> {
    let triples = nested_loops(sizes);
    let mut search = Search::new(Cover::new(&triples, sizes, families), stop);
    // An early mistake can take very long to undo, so start afresh often, with slowly growing patience.
    let (mut left, mut patience) = (budget, 2 * triples.len() as u64);
    while left > 0 {
        search.steps = patience.min(left);
        let allowed = search.steps;
        if search.extend()? {
            search.chosen.sort_unstable();
            return Ok(search.chosen.iter().map(|choice| triples[choice % triples.len()]).collect());
        }
        left -= allowed;
        patience += patience.div_ceil(64);
    }
    Err(Error::BudgetSpent { budget, sizes })
}

/// The choices and needs, and which are still open. Choices are numbered by segment, then by triple.
struct Cover {
    /// For each choice, the `width` needs that it meets.
    needs: Vec<u32>,
    width: usize,
    /// For each need, the choices that meet it.
    choices: Vec<Vec<u32>>,
    /// For each choice, how many of its needs are already met. It is open if none is.
    clashes: Vec<u8>,
    /// For each need, how many of its choices are open.
    open: Vec<u32>,
    met: Vec<bool>,
}

impl Cover {
    fn new(triples: &[Triple], sizes: Sizes, families: &[Family]) -> Self {
        let (count, width) = (triples.len(), 1 + families.len());
        let starts_block = |i: &usize| families.iter().any(|family| i.is_multiple_of(family.pairs(sizes)));
        let mut needs = Vec::new();
        for segment in (0..count).filter(starts_block) {
            for (number, &triple) in triples.iter().enumerate() {
                needs.push(number as u32);
                for (k, family) in families.iter().enumerate() {
                    let block = segment - segment % family.pairs(sizes);
                    needs.push(((k + 1) * count + block + family.pair(triple, sizes)) as u32);
                }
            }
        }
        let mut choices = vec![Vec::new(); width * count];
        for (slot, &need) in needs.iter().enumerate() {
            choices[need as usize].push((slot / width) as u32);
        }
        let open = choices.iter().map(|list| list.len() as u32).collect();
        Self {
            clashes: vec![0; needs.len() / width],
            met: vec![false; width * count],
            needs,
            width,
            choices,
            open,
        }
    }

    /// Makes a choice, or takes it back.
    fn set(&mut self, choice: usize, made: bool) {
        let Self { needs, width, choices, clashes, open, met } = self;
        let needs_of = |choice: usize| needs[choice * *width..][..*width].iter().map(|&need| need as usize);
        let change: i8 = if made { 1 } else { -1 };
        for need in needs_of(choice) {
            met[need] = made;
            for rival in choices[need].iter().map(|&rival| rival as usize) {
                let before = clashes[rival];
                clashes[rival] = before.wrapping_add_signed(change);
                if before == 0 || clashes[rival] == 0 {
                    needs_of(rival)
                        .for_each(|other| open[other] = open[other].wrapping_sub_signed(change.into()));
                }
            }
        }
    }

    fn open_choices(&self, need: usize) -> Vec<usize> {
        let all = self.choices[need].iter().map(|&choice| choice as usize);
        all.filter(|&choice| self.clashes[choice] == 0).collect()
    }
}

struct Search<'a> {
    cover: Cover,
    chosen: Vec<usize>,
    /// For each need, one more than the number of dead ends at it. Restarts keep this.
    trouble: Vec<u64>,
    /// How many more choices this attempt may try.
    steps: u64,
    random: u64,
    stop: &'a mut dyn FnMut() -> bool,
}

impl<'a> Search<'a> {
    fn new(cover: Cover, stop: &'a mut dyn FnMut() -> bool) -> Self {
        Self { trouble: vec![1; cover.met.len()], cover, chosen: Vec::new(), steps: 0, random: 0, stop }
    }

    /// Completes the cover, or else leaves it as it was.
    fn extend(&mut self) -> Result<bool> {
        let Some(need) = self.tightest_need() else { return Ok(true) };
        let mut choices = self.cover.open_choices(need);
        self.trouble[need] += u64::from(choices.is_empty());
        while !choices.is_empty() && self.steps > 0 {
            if (self.stop)() {
                return Err(Error::Interrupted);
            }
            self.steps -= 1;
            let choice = choices.swap_remove(self.random_below(choices.len()));
            self.cover.set(choice, true);
            self.chosen.push(choice);
            if self.extend()? {
                return Ok(true);
            }
            self.chosen.pop();
            self.cover.set(choice, false);
        }
        Ok(false)
    }

    /// An unmet need that leaves no freedom, or else that with the fewest open choices for its trouble.
    fn tightest_need(&self) -> Option<usize> {
        let freedom = |need: usize| u64::from(self.cover.open[need].saturating_sub(1));
        let unmet = (0..self.trouble.len()).filter(|&need| !self.cover.met[need]);
        unmet.min_by(|&x, &y| (freedom(x) * self.trouble[y]).cmp(&(freedom(y) * self.trouble[x])))
    }

    /// Knuth's MMIX generator. It is fixed here so that no dependency's update can change an order.
    fn random_below(&mut self, bound: usize) -> usize {
        self.random =
            self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) as usize % bound
    }
}
