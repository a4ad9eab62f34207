"""An application that starts at once, and a command that serves it under a less patient supervisor."""

import asyncio
import os
import sys
import time
from pathlib import Path


def create_app():
    folder = Path(os.environ["FOLDER"])
    if (folder / "broken").exists():
        raise RuntimeError("It cannot start.")
    while (folder / "slow").exists():
        (folder / f"loading-{os.getpid()}").touch()
        time.sleep(0.05)

    async def app(scope, receive, send):
        if scope["type"] != "http":
            (folder / f"started-{os.getpid()}").touch()
            return
        (folder / f"asked-{scope['path'][1:]}").touch()
        if scope["path"] == "/stick":
            time.sleep(600)
        while scope["path"] == "/wait" and not (folder / "go").exists():
            await asyncio.sleep(0.02)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": str(os.getpid()).encode()})

    return app


if __name__ == "__main__":
    from demur.cli import workers

    port, count, finishing_seconds, frozen_seconds = map(int, sys.argv[1:])
    workers._APP = "small_app:create_app"
    workers._FROZEN_SECONDS, workers._FROZEN_SECONDS_WHEN_STOPPING = frozen_seconds, 3
    workers._RETRY_SECONDS = 0.1
    workers.run_workers(count, finishing_seconds, port=port)
