"""Reads the name of an implementation, without importing it."""


def get_base_impl(impl: str) -> str:
    """`impl` without its seeded fault. Empty for a fault that names no implementation, and so wraps the default one."""
    return impl.partition("@")[2] if impl.startswith("fault:") else impl
