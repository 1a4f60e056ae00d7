//! What `explain` finds, whichever operation it was asked about.

/// How one kind of arithmetic is told to the user.
#[derive(Clone)]
pub struct Story {
    /// The options that make quantool do it.
    pub flags: Vec<&'static str>,
    /// What it does, to follow the word "This".
    pub sentence: String,
    pub runtimes: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Verdict {
    pub story: Story,
    pub mismatches: usize,
    /// The first mismatch: its index, then the value, this candidate's code and the actual one.
    pub example: Option<(Vec<usize>, [String; 3])>,
    /// Whether these parameters make it the very same arithmetic as a simpler candidate.
    pub redundant: bool,
}

pub struct Explanation {
    pub count: usize,
    /// Best first.
    pub verdicts: Vec<Verdict>,
}
