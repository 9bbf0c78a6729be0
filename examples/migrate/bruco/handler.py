import json
from typing import Any


def handle_event(context: Any, data: bytearray) -> Any:
    order = json.loads(data)
    return context.response(order["id"], json.dumps({"pieces": order["quantity"]}))
