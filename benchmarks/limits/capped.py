"""`capped.py BYTES SECONDS COMMAND...` prints the command's status, CPU seconds and peak MB.

It is a small process of its own, since a child's peak starts from its parent's.
"""

import json
import resource
import subprocess
import sys

n_bytes, seconds, *command = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_DATA, (int(n_bytes),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(seconds),) * 2)
status = subprocess.call(command, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([status, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 // 10**6]))
