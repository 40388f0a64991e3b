"""What 1,000 documents with a shared start cost, today and in the last release."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import bills
from cluster import write_app
from releases import RELEASES, Release


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        release = Release(max(RELEASES), Path(folder))
        app = write_app(Path(folder), "notes", bills.APP)
        command = [sys.executable, "-m", "redraft", "run", app, bills.documents(1000)]
        print("model              release    today    least   over the least   saving")
        for model in bills.PRICES:
            paid = []
            for own in (release.variables, {}):
                api = "anthropic" if model.startswith("claude") and not own else "openai"
                with bills.Billing() as server:
                    variables = os.environ | server.variables(model, api) | own
                    if own:
                        del variables["REDRAFT_API"]
                    subprocess.run(command, env=variables, check=True, capture_output=True)
                paid.append(float(server.dollars))
            before, now, least = *paid, float(server.least())
            figures = f"{before:8.3f} {now:8.3f} {least:8.3f} {now / least - 1:16.1%}"
            print(f"{model:17} {figures} {1 - now / before:8.0%}")


if __name__ == "__main__":
    main()
