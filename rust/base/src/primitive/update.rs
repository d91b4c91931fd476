/// One parameter's optimizer step.
///
/// Update `i` reads the gradient in input `i`, and updates outputs `4 * i..4 * i + 4`: the parameter `p`, then up to
/// three state buffers. These five are contiguous floats of one dtype and length, which may be 0; the dtype may
/// differ between updates. Two updates may share a parameter, and then happen in order. First:
///
/// ```text
/// g = (maximize ? -gradient : gradient) + weight_decay * p
/// p = p * shrink
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Update {
    pub rule: Rule,
    pub maximize: bool,
    pub weight_decay: f64,
    /// Decoupled weight decay, or 1.
    pub shrink: f64,
}

/// An optimizer's formula, with everything that depends on the step count already worked into its numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// State `velocity?`, which `first` says is uninitialised.
    ///
    /// ```text
    /// velocity = first ? g : momentum * velocity + (1 - dampening) * g
    /// p -= lr * (no velocity ? g : nesterov ? g + momentum * velocity : velocity)
    /// ```
    Sgd { lr: f64, momentum: f64, dampening: f64, nesterov: bool, first: bool },
    /// State `m, v, v_max?`. Also AdamW, NAdam and RAdam.
    ///
    /// ```text
    /// m += (1 - beta1) * (g - m);  v = beta2 * v + (1 - beta2) * g²;  v_max = max(v_max, v)
    /// p -= (m_rate * m + g_rate * g) / (adaptive ? sqrt(v_max or v) * root_scale + eps : 1)
    /// ```
    Adam { beta1: f64, beta2: f64, eps: f64, m_rate: f64, g_rate: f64, root_scale: f64, adaptive: bool },
    /// State `m, u`.
    ///
    /// ```text
    /// m += (1 - beta1) * (g - m);  u = max(beta2 * u, |g| + eps);  p -= rate * m / u
    /// ```
    Adamax { beta1: f64, beta2: f64, eps: f64, rate: f64 },
    /// State `v, u`.
    ///
    /// ```text
    /// v = rho * v + (1 - rho) * g²;  d = sqrt(u + eps) / sqrt(v + eps) * g
    /// u = rho * u + (1 - rho) * d²;  p -= lr * d
    /// ```
    Adadelta { lr: f64, rho: f64, eps: f64 },
    /// State `sum`.
    ///
    /// ```text
    /// sum += g²;  p -= rate * g / (sqrt(sum) + eps)
    /// ```
    Adagrad { rate: f64, eps: f64 },
    /// State `v, velocity?, mean?`.
    ///
    /// ```text
    /// v = alpha * v + (1 - alpha) * g²;  mean += (1 - alpha) * (g - mean)
    /// d = g / (sqrt(v - (mean² or 0)) + eps);  velocity = momentum * velocity + d;  p -= lr * (velocity or d)
    /// ```
    RmsProp { lr: f64, alpha: f64, eps: f64, momentum: f64 },
}
