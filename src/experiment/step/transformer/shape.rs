//! The sizes of a decoder.

#[derive(Debug)]
pub struct Architecture {
    pub kind: String,
    pub dtype: Option<String>,
    pub hidden: usize,
    /// The vectors of the hidden size that pass from layer to layer for each token.
    pub residuals: usize,
    pub vocabulary: usize,
    /// The rows of a learnt position embedding, or 0.
    pub positions: usize,
    pub is_tied: bool,
    pub layers: Vec<Layer>,
    /// The vectors that the norms hold, for each half of a layer.
    pub norm_vectors: usize,
    pub has_norm_bias: bool,
    /// What the config has that the step leaves out, or lacks and was assumed.
    pub assumptions: Vec<String>,
}

/// Most layers have both halves.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub mixer: Option<Mixer>,
    pub feed: Option<FeedForward>,
}

/// The half of a layer in which tokens see each other.
#[derive(Clone, Copy, Debug)]
pub enum Mixer {
    Attention(Attention),
    Recurrent(Recurrent),
}

#[derive(Clone, Copy, Debug)]
pub enum FeedForward {
    Mlp(Mlp),
    Experts(Experts),
}

#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub latent: Option<Latent>,
    /// The output passes through this many narrow projections, of this width each.
    pub narrow_output: Option<[usize; 2]>,
    pub is_fused: bool,
    pub has_gate: bool,
    pub keys_are_values: bool,
    pub has_input_bias: bool,
    pub has_output_bias: bool,
    pub has_head_norms: bool,
    pub has_sinks: bool,
    pub window: Option<usize>,
}

/// DeepSeek's attention, whose queries, keys and values pass through narrow projections.
#[derive(Clone, Copy, Debug)]
pub struct Latent {
    pub query: Option<usize>,
    pub kv: usize,
    pub rotary: usize,
}

/// Mamba or linear attention: a projection, a short convolution, a recurrence and another projection.
#[derive(Clone, Copy, Debug)]
pub struct Recurrent {
    pub heads: usize,
    /// The outputs of the first projection.
    pub projected: usize,
    /// The channels and the length of the convolution.
    pub convolution: [usize; 2],
    /// The inputs of the last projection.
    pub inner: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Mlp {
    pub inner: usize,
    pub is_gated: bool,
    pub is_fused: bool,
    pub has_bias: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Experts {
    pub count: usize,
    pub chosen: usize,
    pub each: Mlp,
    /// The width to which tokens are projected for the experts, if they are.
    pub latent: Option<usize>,
    /// The inner size of the MLP that every token also passes through, or 0.
    pub shared_inner: usize,
    pub has_shared_gate: bool,
}

impl Layer {
    pub fn attention(&self) -> Option<&Attention> {
        if let Some(Mixer::Attention(attention)) = &self.mixer { Some(attention) } else { None }
    }

    pub fn experts(&self) -> Option<&Experts> {
        if let Some(FeedForward::Experts(experts)) = &self.feed { Some(experts) } else { None }
    }
}

impl Mlp {
    /// The outputs of each projection from the hidden size to the inner one.
    pub fn upward_widths(self, inner: usize) -> impl Iterator<Item = usize> {
        match (self.is_gated, self.is_fused) {
            (true, true) => std::iter::repeat_n(2 * inner, 1),
            (true, false) => std::iter::repeat_n(inner, 2),
            (false, _) => std::iter::repeat_n(inner, 1),
        }
    }
}
