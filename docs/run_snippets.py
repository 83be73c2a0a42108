"""Run the `sh` and `python` blocks of Markdown pages, each page in an empty directory.

    python docs/run_snippets.py README.md docs/guides/*.md

A page's Python blocks share their variables. Lines that start with `./run` set up a clone, and are skipped.
"""

import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A verdict near a goal varies by processor, so a miss (exit status 3) is no failure of the snippet.
PRELUDE = 'fairpre() { command fairpre "$@" || { code=$?; [[ $code = 3 && $1 != check ]] || return $code; }; }\n'

for page in sys.argv[1:]:
    blocks, variables = BLOCK.findall(Path(page).read_text("utf-8")), {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for language, code in blocks:
            if language == "python":
                exec(compile(code, page, "exec"), variables)
            else:
                script = PRELUDE + re.sub(r"(?m)^\./run .*", "", code)
                subprocess.run(["bash", "-ec", script], check=True)
    print(f"Ran {len(blocks)} blocks of {page}.", flush=True)
