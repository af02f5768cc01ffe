"""The oracle's operators: those of `onnx.reference` where they are right, and otherwise our own.

Every float is held in float64, whatever `stash_type` or `softmax_precision` says. Integers keep
their types, and wrap. Only casts, quantisers and Resize's positions round, as the spec has them do.

Ours correct these faults of `onnx.reference` 1.24:

- Softmax, LogSoftmax, Hardmax: Applies opset 13's axis to older opsets.
- RNN, GRU, LSTM: Ignores `sequence_lens`, `clip` and most activations.
- BatchNormalization: Mixes in the batch's statistics at opsets 9 to 13; fails at opset 7.
- MaxPool: Wrong uneven pads, `SAME_LOWER` and indices; fails on padded integers.
- AveragePool, LpPool: Splits `ceil_mode`'s extra padding between both ends, and takes NaN for
  padding.
- ConvTranspose: Fails on groups with a bias, and on `output_shape`.
- Resize, Upsample: Lacks Resize 10, most of Upsample and `tf_half_pixel_for_nn`; turns infinities
  into NaN.
- RoiAlign: Applies opset 16's half-pixel shift to opset 10.
- Attention: Wrong `is_causal` with a mask of one row; caps the raw scores that it outputs.
- QuantizeLinear: Wraps large values instead of saturating.
- DequantizeLinear: Missing before opset 19.
- MatMulInteger, QLinearMatMul: Applies a zero point per row to the columns.
- ConvInteger, QLinearConv: Wrong per-channel parameters outside two dimensions; QLinearConv rounds
  after adding the zero point.
- Cast, CastLike: Saturates infinity to the `fnuz` types before opset 24; CastLike ignores
  `round_mode`.
- Clip: Has no default bounds at opset 11.
- Squeeze, Unsqueeze: Takes unsorted or negative axes one at a time before opset 13.
- Slice, Pad, Flatten, OneHot: Wrong or failing on a backward start before the axis, long
  reflections, strings, empty tensors and fractional indices.
- Scatter, Scan, Loop: Lacks Scatter, Scan 8, and Scan's axes and directions; wrong shapes for a
  loop's scan outputs.
- SequenceInsert, Optional: Inserts at the front when asked for the end; wraps an optional in a
  list.
- StringNormalizer: Removes stop words inside an element, and strips accents.
- Erf, Gelu, GridSample, DeformConv, LayerNormalization, RMSNormalization, GroupNormalization,
  LinearAttention, CausalConvWithState, DequantizeLinear, the windows: Computes in float32 on
  float64 input.

Where the spec is silent and runtimes agree, the oracle follows them. Floats are truncated to
integers. NaN passes through Max, Min, Relu and Clip. A recurrent output is zero beyond its
sequence's length. No pooling window starts in the end padding, also before opset 22. Resize 10 and
Upsample are `asymmetric`. Dropout's mask is all ones when it does not train. An STFT's signal may
lack its last axis, as in torch's exports. The operators of other domains are read as follows:

- Attention, MultiHeadAttention: `mask_filter_value` is added to a padded key's score. A later token
  gets float32's lowest value instead.
- GroupQueryAttention: `local_window_size` counts the token itself. The output at padding, and the
  cache beyond a row's length, may be any value up to about eight times the largest that the node
  read.
- MoE: `router_probs` are logits, and `gelu` is the tanh form. The choice of experts has near ties.
- FastGelu: Its constants are exact, not the six places that the spec prints.
- NhwcConv: The weights have their channels last too, as the optimiser writes them.
- A classifier of `ai.onnx.ml` with two classes and one score `s`: It is the second class's. The
  first has `-s`; or `1 - s` with no `post_transform`, in a linear model or in trees with no
  negative weight. Such trees choose the second class above 0.5, and all else above 0.
- SVMClassifier: Votes choose the label. Without `prob_a` there is a score for each pair of classes,
  or `-s` and `s` for two classes. With it, libsvm's search gives probabilities, and stops where
  libsvm does.
- DictVectorizer, CastMap, ArrayFeatureExtractor of a vector: The result is one row, of rank 2.
"""
