"""The `rollouts` kind: a robot's episodes, whole or streamed. Start at `request.py`."""
