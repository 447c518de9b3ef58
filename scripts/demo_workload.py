"""Commit orders to SQLite until the demo ends. Usage: demo_workload.py FOLDER DEMO_PID"""

import ctypes
import os
import sqlite3
import sys
import time

PR_SET_PTRACER = 0x59616D61


def main(folder: str, demo_pid: int) -> None:
    # Under Yama, let the demo's other children attach without root. Elsewhere the call fails, harmlessly.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(demo_pid), 0, 0, 0)
    database = sqlite3.connect(os.path.join(folder, "shop.db"))
    database.execute("create table orders (item blob)")
    print("ready", flush=True)
    with open(os.path.join(folder, "shop.log"), "a", buffering=1) as log:
        while os.getppid() == demo_pid:
            with database:
                order = database.execute("insert into orders values (randomblob(2000))").lastrowid
            log.write(f"order {order}\n")
            time.sleep(0.01)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
