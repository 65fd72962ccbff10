"""Exit with an error unless the service in this container says that it is healthy."""

import http.client
import os
import sys

port = int(os.environ["STREAMSEL_HTTP"].rpartition(":")[2])
connection = http.client.HTTPConnection("127.0.0.1", port, timeout=8)
connection.request("GET", "/healthz")
response = connection.getresponse()
print(response.read().decode())
sys.exit(response.status != 200)
