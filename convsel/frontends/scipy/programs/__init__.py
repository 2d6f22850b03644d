"""The plans and costs of cl_kernels/arrays/, whose few programs serve every size and type."""
