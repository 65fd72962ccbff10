"""A JSON decoder for ``--decoder`` that kills its process, or fails as in an outage, on demand."""

import json
import os
from pathlib import Path

FLAGS = ["--decoder", f"{__name__}:decode_record"]
POISON, POISON_STATUS = b"poison", 86
#: The variable that names a file. While the file exists, the decoder's backend is down.
OUTAGE_VARIABLE = "DECODER_OUTAGE_FILE"


def decode_record(data):
    if data == POISON:
        os._exit(POISON_STATUS)
    if OUTAGE_VARIABLE in os.environ and Path(os.environ[OUTAGE_VARIABLE]).exists():
        raise ConnectionError("the schema store is down")
    return json.loads(data)
