"""Real builds, for sm_80 and sm_90, in which a spilled register is an error."""

import unittest

import long_jobs
import networks
import support

STRICT = {"NVCCFLAGS": "-Xptxas --warn-on-spills,--warning-as-error"}


class Builds(support.Case):
    def build(self, network, *options):
        return self.compile(network[0], "--target", "cuda", *options, env=STRICT)

    def libraries(self, network, *options):
        dynamic = support.call("readelf", "-d", self.build(network, *options).path).stdout
        return [name for name in ("cudnn", "cublas") if f"[lib{name}" in dynamic]

    def test_only_needed_libraries_are_linked(self):
        self.assertEqual(self.libraries(networks.convolutions()), ["cudnn"])
        self.assertEqual(self.libraries(networks.transformer()), ["cublas"])
        self.assertEqual(self.libraries(networks.sequences(), "--disable", "cublas"), [])
        self.assertEqual(self.libraries(networks.bidirectional("LSTM", ["y"])), [])
        self.assertEqual(self.libraries(networks.dense(rows=1)), [])

    def test_long_jobs_build_and_need_no_library(self):
        self.assertEqual(self.libraries([long_jobs.typical().model()]), [])

    def test_no_gpu_is_one_line(self):
        done = self.build(networks.dense(rows=1)).run(status=1, env={"CUDA_VISIBLE_DEVICES": ""})
        self.assertRegex(done.stderr, r"\A.*no usable CUDA GPU.*\n\Z")


if __name__ == "__main__":
    unittest.main()
