"""`arenac pack` and `arenac plan --csv`, from the outside."""

import csv
import io
import json
import os
import pty
import random
import signal
import subprocess
import unittest

import support

PLAIN = "id,lower,upper,size\na,0,3,1048576\né,2,5,2048\nc,4,9,12000\n"
PACKED = "id,lower,upper,size,offset\na,0,3,1048576,0\né,2,5,2048,1048576\nc,4,9,12000,0\n"
# Its live peak is 4, and no packing is lower than 5.
KNOT = (
    "id,lower,upper,size\na,0,1,2\nb,0,2,2\nc,1,3,1\nd,1,4,1\ne,2,3,1\nf,2,4,1\ng,3,5,2\nh,4,5,2\n"
)


def hard_problem():
    """Random buffers, with every step filled to the peak: out of reach, and too large to prove."""
    generator = random.Random(1)
    rows = [
        (i // 3, i // 3 + generator.randint(1, 30), generator.randint(1, 999)) for i in range(400)
    ]
    loads = [sum(size for lower, upper, size in rows if lower <= t < upper) for t in range(160)]
    rows += [(t, t + 1, max(loads) - load) for t, load in enumerate(loads)]
    lines = [f"{i},{lower},{upper},{size}\n" for i, (lower, upper, size) in enumerate(rows)]
    return "id,lower,upper,size\n" + "".join(lines), max(loads)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


class PackCase(support.Case):
    def write(self, content):
        path = self.scratch() / "buffers.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def pack(self, content, *options, status=0):
        return support.arenac(
            "pack", self.write(content), *options, status=status, encoding="utf-8"
        )

    def assert_valid(self, text, count):
        boxes = [
            [int(row[key]) for key in ("lower", "upper", "offset", "size")] for row in rows_of(text)
        ]
        self.assertEqual(len(boxes), count)
        for i, (lower, upper, offset, size) in enumerate(boxes):
            for other_lower, other_upper, other_offset, other_size in boxes[:i]:
                if lower < other_upper and other_lower < upper and size and other_size:
                    self.assertTrue(
                        offset + size <= other_offset or other_offset + other_size <= offset
                    )


class Reading(PackCase):
    def test_the_forms_that_spreadsheets_save(self):
        semicolons = PLAIN.replace(",", ";")
        forms = {
            "plain": PLAIN,
            "no last newline": PLAIN.rstrip(),
            "CRLF and a mark": "\ufeff" + PLAIN.replace("\n", "\r\n"),
            "CR": PLAIN.replace("\n", "\r"),
            "semicolons": semicolons,
            "sep line": "sep=;\n" + semicolons,
            "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
            "big-endian UTF-16": PLAIN.encode("utf-16-be"),
            "quotes": '"' + PLAIN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
            "spaces": PLAIN.replace(",", " ,\u00a0").replace("\n", "\t\n"),
            "letter case": PLAIN.replace("id,lower", "ID,Lower"),
            "title and blank rows": "Buffers, by size\n\n" + PLAIN.replace("\n", ",,\n,,,\n\n"),
            "thousands": PLAIN.replace("1048576", '"1,048,576"').replace("2048", '"2,048"'),
            "European": semicolons.replace("1048576", "1.048.576").replace("2048", "2 048,00"),
            "decimals": PLAIN.replace("1048576", "1.048576E+06").replace("2048", "2048.0"),
        }
        for name, content in forms.items():
            with self.subTest(name):
                self.assertEqual(self.pack(content).stdout, PACKED)

    def test_standard_input(self):
        self.assertEqual(support.arenac("pack", "-", input=PLAIN, encoding="utf-8").stdout, PACKED)

    def test_other_columns_and_odd_names_pass_through(self):
        given = 'size,Note,buffer_id,hint,begin,upper\n8,"a, ""b""\nc",x;y,-1,-5,2\n'
        expected = given.replace("upper\n", "upper,offset\n").replace(",2\n", ",2,0\n")
        self.assertEqual(self.pack(given).stdout, expected)

    def test_end_is_inclusive_and_so_are_its_gaps(self):
        rows = "a,0,9,8,2-4\nb,{},{},8,\n"
        for header, life, height in (
            ("upper", (9, 12), 8),
            ("end", (9, 12), 16),
            ("upper", (2, 5), 16),
            ("end", (2, 4), 8),
        ):
            log = self.pack(f"id,start,{header},size,gaps\n" + rows.format(*life)).stderr
            self.assertIn(f" in {height} bytes", log)

    def test_windows_pins_and_alignment(self):
        given = (
            "id,lower,upper,size,alignment,offset,gaps\n"
            "a,0,9,64,,0,5-7@0:10 2-3\nb,2,3,64,,,\nc,5,7,48,16,,\n"
        )
        done = self.pack(given)
        self.assertEqual([row["offset"] for row in rows_of(done.stdout)], ["0", "0", "16"])
        self.assertIn("3 buffers (1 pinned) in 64 bytes; live peak 64; optimal", done.stderr)

    def test_errors_name_the_line_and_keep_the_output(self):
        header = "id,lower,upper,size,offset,gaps\r\n\r\n"
        errors = {
            "": "is empty",
            "a,0,1,2\n": "no header",
            "id,lower,size\n": "line 1: the header has no column 'upper'",
            "id,lower,upper,end,size\n": "line 1: the column 'end' says again",
            b"PK\x03\x04": "save the sheet as CSV",
            b"id,\x00": "not a text file",
            header + '"a\nb",0,1,2\nc,0,1,x': "line 5: size 'x' is not a whole number",
            header + "a,0,1": "line 3: size is missing",
            header + "a,0,1,2.5": "not a whole number",
            header + "a,0,1,1.024": "could be a fraction",
            header + "a,0,1,1.05E+06": "lost digits",
            header + "a,0,1," + "9" * 19: "too large",
            header + "a,0,1,2,3,4,5": "line 3: 7 fields, but the header has 6",
            header + 'a,0,1,2\n"b,0,1,2\n': "line 4: a quoted field is not closed",
            header + "a,0,9,2,,2-": "line 3: gaps '2-' is not a list",
            header + "a,0,9,2,,2-4@1": "is not a list",
            header + "a,0,9,2,,8-12": "line 3: buffer 'a': a gap lies outside",
            header + "a,5,1,2": "line 3: buffer 'a': its lifetime ends before",
            header + "a,0,2,8,0\nb,1,3,8,4": "line 4: buffer 'b': its offset makes it overlap",
            header + "a,0,1,2\nb,0,1,3\nTotal,0,2,5": "line 5: this looks like a row of totals",
        }
        output = self.write("precious")
        for content, message in errors.items():
            with self.subTest(message):
                log = self.pack(content, "-o", output, status=1).stderr
                self.assertIn("buffers.csv: ", log)
                self.assertIn(message, log)
                self.assertEqual(output.read_text(), "precious")


class Searching(PackCase):
    def test_optimal_above_the_live_peak(self):
        self.assertIn("in 5 bytes; live peak 4; optimal", self.pack(KNOT).stderr)

    def test_an_impossible_capacity_offers_one_that_works(self):
        for capacity, cause in ((0, "the live peak is 4"), (4, "it takes at least 5")):
            done = self.pack(KNOT, "--capacity", capacity, status=3)
            self.assertIn("proved impossible: " + cause, done.stderr)
            self.assertEqual(done.stdout, "")
            self.assert_valid(self.pack(KNOT, "--capacity", done.stderr.split()[-1]).stdout, 8)

    def test_a_timeout_is_no_proof(self):
        problem, peak = hard_problem()
        log = self.pack(problem, "--capacity", peak, "--timeout", 0, status=3).stderr
        self.assertIn("not found in time", log)

    def test_a_timeout_writes_the_best_so_far_without_progress(self):
        done = self.pack(hard_problem()[0], "--timeout", 0.3)
        self.assert_valid(done.stdout, 560)
        self.assertRegex(done.stderr, r"\A560 buffers in .* above the lower bound; .*\n\Z")

    def test_a_terminal_sees_progress_and_an_interrupt_writes_the_best(self):
        path = self.write(hard_problem()[0])
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        command = [support.ARENAC, "pack", path, "--timeout", "100"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=terminal, text=True
        ) as process:
            os.close(terminal)
            first_words = os.read(screen, 1000)
            process.send_signal(signal.SIGINT)
            output, _ = process.communicate(timeout=60)
        self.assertIn(b"above the bound", first_words)
        self.assertEqual(process.returncode, 0)
        self.assert_valid(output, 560)


class Plans(PackCase):
    def test_a_plan_is_a_problem_that_packs_to_its_arena(self):
        names = ["x", '=a,"b"', "c\nd", "e", "y"]
        nodes = [support.node("MatMul", [a, "w"], [b]) for a, b in zip(names, names[1:])]
        model = support.make_model(
            nodes, {"x": support.random(9, 9)}, ["y"], {"w": support.random(9, 9)}
        )
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        problem = support.arenac("plan", path, "--csv", "-").stdout
        plan = json.loads(support.arenac("plan", path, "--json").stdout)
        buffers = [buffer for buffer in plan["buffers"] if buffer["kind"] != "spare"]
        self.assertEqual(
            [(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows_of(problem)],
            [(buffer["first"], buffer["last"] + 1, buffer["size"]) for buffer in buffers],
        )
        self.assertIn("'" + names[1], [row["id"] for row in rows_of(problem)])
        self.assertIn(f" in {plan['arena_bytes']} bytes", self.pack(problem).stderr)


if __name__ == "__main__":
    unittest.main()
