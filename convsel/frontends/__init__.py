"""convsel behind the interfaces of other libraries."""
