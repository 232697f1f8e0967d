"""Layers of networks, and ops on images and boxes."""

_LAYOUT = "data_layout=data_format"
_BATCH_NORM = (
    "batch_norm(X, Mean, Variance, Scale, Bias) -> Y, MeanOut, VarianceOut, SavedMean, SavedVariance, ReserveSpace; "
    + _LAYOUT
)
_PROPOSALS = " -> RpnRois, RpnRoiProbs, RpnRoisNum; pre_nms_topN=pre_nms_top_n, post_nms_topN=post_nms_top_n"

SPELLINGS = {
    **{name: f"{name}(Input, Filter) -> Output" for name in ("conv2d", "conv3d", "depthwise_conv2d")},
    **{
        name: f"{name}(Input, Filter, @output_size[]) -> Output"
        for name in ("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose")
    },
    **{
        f"{mode}_interp": f"{mode}_interp_v2(X, OutSize, SizeTensor, Scale); {_LAYOUT}, paddle3=True"
        for mode in ("bicubic", "bilinear", "linear", "nearest", "trilinear")
    },
    **{
        f"legacy_{mode}_interp": f"{mode}_interp(X, OutSize, SizeTensor, Scale); {_LAYOUT}, paddle3=True"
        for mode in ("bilinear", "nearest")
    },
    **{f"fused_{name}": f"fused_{name}(Input, Filter, Bias, ResidualData) -> Output" for name in ("conv2d", "conv3d")},
    **{f"fused_elementwise_{name}": f"fused_elementwise_{name}(X, Y)" for name in ("add", "sub", "mul", "div")},
    "addmm": "addmm(Input, X, Y); Alpha=alpha, Beta=beta",
    "affine_channel": "affine_channel(X, Scale, Bias)",
    "affine_grid": "affine_grid(Theta, @output_shape[]) -> Output",
    "anchor_generator": "anchor_generator(Input) -> Anchors, Variances",
    "baddbmm": "addmm(Input, X, Y); Alpha=alpha, Beta=beta",
    "batch_norm": _BATCH_NORM,
    "bilinear": "bilinear_tensor_product(X, Y, Weight, Bias)",
    "bmm": "bmm(X, Y)",
    "box_clip": "box_clip(Input, ImInfo) -> Output",
    "box_coder": "box_coder(PriorBox, PriorBoxVar, TargetBox) -> OutputBox",
    "channel_shuffle": "channel_shuffle(X)",
    "cross": "cross(X, Y); dim=axis",
    "cross_entropy_with_softmax": "softmax_with_cross_entropy(Logits, Label) -> Softmax, Loss",
    "deformable_conv": "pd_op.deformable_conv(Input, Offset, Filter, Mask) -> Output",
    "depthwise_conv2d_bias": "pd_op.depthwise_conv2d_bias(Input, Filter, Bias)",
    "distribute_fpn_proposals": (
        "distribute_fpn_proposals(FpnRois, RoisNum) -> MultiFpnRois, MultiLevelRoIsNum, RestoreIndex"
    ),
    "dot": "dot(X, Y)",
    "dropout": "dropout(X, _, @dropout_prob) -> Out, Mask; dropout_prob=p, dropout_implementation=mode",
    "einsum": "einsum(Operands) -> Out, InnerCache, XShape",
    "fc": "fc(Input, W, Bias)",
    "fold": "fold(X) -> Y",
    "fused_bias_dropout_residual_layer_norm": (
        "fused_bias_dropout_residual_layer_norm(X, Residual, Bias, LnScale, LnBias) "
        "-> Y, BiasDropoutResidualOut, DropoutMaskOut, LnMean, LnVariance"
    ),
    "fused_conv2d_add_act": "fused_conv2d_add_act(Input, Filter, Bias, ResidualData) -> Output, Outputs",
    "fused_fc_elementwise_layernorm": (
        "fused_fc_elementwise_layernorm(X, W, Y, Bias0, Scale, Bias1) -> Out, Mean, Variance"
    ),
    "fused_gemm_epilogue": "fused_gemm_epilogue(X, Y, Bias) -> Out, ReserveSpace",
    "gemm_epilogue": "fc(Input, W, Bias)",
    "generate_proposals": f"generate_proposals_v2(Scores, BboxDeltas, ImShape, Anchors, Variances){_PROPOSALS}",
    "grid_sample": "grid_sampler(X, Grid) -> Output; paddle3=True",
    "group_norm": f"group_norm(X, Scale, Bias) -> Y, Mean, Variance; {_LAYOUT}",
    "instance_norm": "instance_norm(X, Scale, Bias) -> Y, SavedMean, SavedVariance",
    "layer_norm": "layer_norm(X, Scale, Bias) -> Y, Mean, Variance",
    "legacy_generate_proposals": f"generate_proposals(Scores, BboxDeltas, ImInfo, Anchors, Variances){_PROPOSALS}",
    "legacy_matmul": "matmul(X, Y); transpose_X=transpose_x, transpose_Y=transpose_y",
    "linear_v2": "pd_op.linear_v2(X, Weight, Bias)",
    "matmul": "matmul_v2(X, Y); trans_x=transpose_x, trans_y=transpose_y",
    "matmul_with_flatten": "mul(X, Y)",
    "matrix_nms": "matrix_nms(BBoxes, Scores) -> Out, Index, RoisNum",
    "max_pool2d_with_index": "max_pool2d_with_index(X) -> Out, Mask; ksize=kernel_size",
    "max_pool3d_with_index": "max_pool3d_with_index(X) -> Out, Mask; ksize=kernel_size",
    "maxout": "maxout(X)",
    "multi_dot": "multi_dot(X)",
    "multiclass_nms": "multiclass_nms(BBoxes, Scores)",
    "multiclass_nms3": "multiclass_nms3(BBoxes, Scores, RoisNum) -> Out, Index, NmsRoisNum",
    "mv": "matmul_v2(X, Y)",
    "nms": "nms(Boxes) -> KeepBoxesIdxs; iou_threshold=threshold",
    "pad": "pad(X, @pad_value)",
    "pad3d": "pad3d(X, @paddings[]); value=pad_value",
    "pixel_shuffle": "pixel_shuffle(X)",
    "pixel_unshuffle": "pixel_unshuffle(X)",
    "pool2d": "pool2d(X, @ksize[]); ksize=kernel_size",
    "pool3d": "pool3d(X); ksize=kernel_size",
    "prior_box": "prior_box(Input, Image) -> Boxes, Variances",
    "rnn": "rnn(Input, PreState, WeightList, SequenceLength, _) -> Out, DropoutState, State, Reserve",
    "roi_align": "roi_align(X, ROIs, RoisNum)",
    "shuffle_channel": "shuffle_channel(X)",
    "sync_batch_norm": _BATCH_NORM,
    "temporal_shift": "temporal_shift(X)",
    "unfold": "unfold(X) -> Y",
    "viterbi_decode": "viterbi_decode(Input, Transition, Length) -> Scores, Path",
    "yolo_box": "yolo_box(X, ImgSize) -> Boxes, Scores",
}
