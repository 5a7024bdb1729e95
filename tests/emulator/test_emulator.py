"""Runs every scenario in both orders: correct, it must pass; with its bug planted, it must fail.

usage: test_emulator.py SCENARIOS_EXECUTABLE
"""

import os
import subprocess
import sys
import unittest

FORWARD, REVERSE = ("forward",), ("reverse",)
BOTH = FORWARD + REVERSE
CONTEXT_BYTES = 128 << 10  # what the emulated context takes of the card
NAN = "nan, not .*wrong result"
OUTSIDE = "write_ramp wrote just outside an allocation|AddressSanitizer: use-after-poison"

# What each planted bug must be reported as, and the orders that expose it.
BUGS = {
    "overrun": (r"illegal address .* thread \(64,0,0\) of block \(2,0,0\) of write_ramp", BOTH),
    "overrun_within_alignment": (OUTSIDE, BOTH),
    "underrun": (OUTSIDE, BOTH),
    "unwritten_output": (NAN, BOTH),
    "host_read": ("host code touched device memory", BOTH),
    "host_pointer": ("argument 1 of write_ramp points into host memory", BOTH),
    "use_after_free": ("illegal address", BOTH),
    "long_copy": ("a copy of 36 bytes leaves its allocation", BOTH),
    "large_grid": (r"\(1,65536,1\).*the grid is empty or too large", BOTH),
    "large_block": ("the block is empty or too large", BOTH),
    "misaligned_vector": (r"misaligned address for .*float4.* at .*kernels.cc:\d+", BOTH),
    "missing_barrier_after_first": (NAN, REVERSE),
    "missing_barrier_after_last": (NAN, FORWARD),
    "stale_shared_memory": (NAN, BOTH),
    "divergent_barrier": ("divergent barrier: only 40 of 96 threads", BOTH),
    "two_barriers": ("divergent barrier: threads wait at", BOTH),
    "divergent_shuffle": ("divergent warp: lanes 0xaaaaaaaa", BOTH),
    "large_shared_memory": ("it asks for too much shared memory", BOTH),
    "missing_grid_barrier": ("wrong result", BOTH),
    "divergent_grid_barrier": ("only 2 of 3 blocks reach the grid's", BOTH),
    "grid_barrier_in_plain_launch": ("needs a cooperative launch", BOTH),
    "large_cooperative_grid": ("5000 blocks of pass_around cannot all run at once", BOTH),
    "dynamic_shared_overrun": ("wrote past its dynamic shared memory", BOTH),
    "shuffle_from_absent_lane": (NAN, BOTH),
    "missing_wait_for_writer": (NAN, FORWARD),
    "missing_wait_for_reader": ("4, not 3", REVERSE),
    "wait_before_record": (NAN, FORWARD),
    "missing_host_wait": (NAN, BOTH),
    "pinning_read_only_memory": ("needs cudaHostRegisterReadOnly", BOTH),
    "upload_still_in_flight": (NAN, FORWARD),
    "missing_wait_in_graph": ("12, not 9", REVERSE),
    "unjoined_capture": ("a captured stream was not joined", BOTH),
    "wait_in_capture": ("cudaStreamSynchronize is not allowed", BOTH),
    "malloc_in_capture": ("cudaMalloc is not allowed", BOTH),
    "wrong_convolution_shape": (r"cudnnBackendFinalize\(handle\) \(2\d\d\d\)", BOTH),
    "convolution_in_place": ("cuDNN's input overlaps the output", BOTH),
    "plan_destroyed_early": ("plan was destroyed before its work had run", BOTH),
    "misaligned_convolution": ("a cuDNN tensor is misaligned", BOTH),
    "short_convolution_workspace": (r"a workspace of \d+ bytes does not lie inside", BOTH),
    "live_data_in_workspace": (NAN, BOTH),
    "unwanted_tf32": ("wrong result", BOTH),
    "integers_not_transposed": ("a product of integers needs A transposed", BOTH),
    "short_leading_dimension": ("a leading dimension is less", BOTH),
    "overlapping_batches": ("cuBLAS's D overlaps itself", BOTH),
    "product_overwrites_factor": ("cuBLAS's A overlaps the output", BOTH),
    "broken_alignment_promise": ("cuBLAS's A is misaligned", BOTH),
    "workspace_lost_to_set_stream": ("the handle has no workspace", BOTH),
}


def run(*arguments, **settings):
    environment = {f"ARENAC_EMULATOR_{name.upper()}": value for name, value in settings.items()}
    return subprocess.run(
        [sys.argv[1], *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


class EmulatorTest(unittest.TestCase):
    def test_correct_programs_pass_and_say_they_are_emulated(self):
        names = run().stdout.split()
        self.assertLess(set(BUGS), set(names))
        for name in names:
            for order in BOTH:
                with self.subTest(name, order=order):
                    done = run(name, order=order)
                    self.assertEqual(done.returncode, 0, done.stderr)
                    self.assertIn(f"emulated on the CPU, in {order} order", done.stderr)

    def test_planted_bugs_are_caught(self):
        for name, (report, orders) in BUGS.items():
            for order in orders:
                with self.subTest(name, order=order):
                    done = run(name, "planted", order=order)
                    self.assertNotEqual(done.returncode, 0, done.stderr)
                    self.assertRegex(done.stderr, report)

    def test_settings(self):
        self.assertEqual(run("overrun", memory=str(CONTEXT_BYTES + 1024)).returncode, 0)
        for scenario, settings, report in [
            ("overrun", {"memory": str(CONTEXT_BYTES + 1023)}, "no room for 1024 bytes"),
            ("overrun", {"memory": "1GB"}, "must be a number of bytes"),
            ("overrun", {"order": "sideways"}, "must be forward or reverse"),
            ("convolution_in_place", {"profile": "{}"}, "does not accept the device profile"),
        ]:
            with self.subTest(settings):
                done = run(scenario, **settings)
                self.assertEqual(done.returncode, 1)
                self.assertIn(report, done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
