"""The jobs as Python functions, which run without Prefect.

Unless its job is small, a function that takes `workers` starts worker processes if it is given no `client` or
`scheduler`. So a script must call it under `if __name__ == "__main__":`.
"""
