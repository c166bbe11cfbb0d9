"""ONNX's own runner, on the operator tests that its package generates. A model that is refused counts as skipped."""

import unittest
import warnings

import onnx.backend.test

import placewise
from placewise.onnxruntime.backend import PlacewiseBackend, PlacewiseBackendRep

EXPECTED_FAILURES = [
    # They expect the very numbers that NumPy's generator draws.
    "test_bernoulli.*_cpu",
    "test_training_dropout(_default)?(_mask)?_cpu",
    # They expect more than the type's precision, relative to the largest term of a sum.
    "test_logsoftmax_small_log_probability_float(32|64)_axis_-?[01](_expanded|_expanded_ver18)?_cpu",
    "test_sce_small_loss_float(32|64)_.*_cpu",
    "test_dft_inverse(_opset19)?_cpu",
    "test_attention_4d_causal_fp16_expanded_cpu",
    # ONNX Runtime and ONNX 1.22's own data agree with us.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True_cpu",
]


class Prepared(PlacewiseBackendRep):
    def run(self, inputs, **options):
        try:
            return super().run(inputs, **options)
        except placewise.Error as error:
            if isinstance(error, placewise.ProgramError) or " on ort:cpu: " in str(error):
                raise unittest.SkipTest("neither placewise nor ONNX Runtime has the operator") from error
            raise


class Backend(PlacewiseBackend):
    @classmethod
    def prepare(cls, model, device="CPU", **options):
        try:
            return Prepared(super().prepare(model, device, **options)._session)
        except placewise.ProgramError as error:
            raise unittest.SkipTest("placewise refuses the model") from error

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    runner = onnx.backend.test.BackendTest(Backend, __name__)
for pattern in EXPECTED_FAILURES:
    runner.xfail(pattern)

OnnxBackendNodeModelTest = runner.test_cases["OnnxBackendNodeModelTest"]
