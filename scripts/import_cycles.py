"""A contract for import-linter: no cycle among modules, late and typing-only imports included.

Its own contract for cycles takes a package as one node, and so would forbid a subpackage to use a
module beside it that in turn uses the subpackage.
"""

import graphlib

from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    def check(self, graph, verbose):
        imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))
