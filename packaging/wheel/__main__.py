"""The `refork` command, where there is no server."""

import sys
import sysconfig


def main() -> None:
    sys.exit(
        f"refork: the wheel that is installed here ({sysconfig.get_platform()}) has no server, and"
        " only lets the app `import refork`. The server runs on Linux, on x86_64 and aarch64:"
        " install that platform's wheel there. Here, use another server or a Linux container."
    )


if __name__ == "__main__":
    main()
