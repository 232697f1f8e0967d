"""PaddleX reads its flags once, when it is imported."""

import os

os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"  # every model is local, so it need ask no host
os.environ["PADDLE_PDX_USE_PIR_TRT"] = "False"  # its own runner then reaches TensorRT through paddle.inference
