"""Which files does a process spend its time on?"""

__version__ = "0.1.0"
