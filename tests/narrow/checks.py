"""What the tests of this folder share."""

import json

import support


class Case(support.Case):
    maxDiff = None

    def save(self, sheet):
        path = self.scratch() / "model.onnx"
        path.write_bytes(sheet.model().SerializeToString())
        return path

    def plan(self, sheet, *options):
        done = support.arenac("plan", self.save(sheet), "--json", *sheet.options(), *options)
        return json.loads(done.stdout)

    def runs(self, sheet, *options):
        """Each of the sheet's sizes, and the outputs there."""
        program = self.compile(sheet.model(), *sheet.options(), *options)
        return [(sizes, program.outputs(*sheet.arrays(sizes))) for sizes in sheet.sizes()]

    def assert_right(self, sheet, *options):
        runs = self.runs(sheet, *options)
        for sizes, outputs in runs:
            self.assertEqual(sheet.faults(outputs, sizes), [], sizes)
        return runs
