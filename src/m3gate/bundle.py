"""Where the workflow's own files are: inside an installed package, or at the top of a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
SLURM_PROFILE = ROOT / "workflow" / "profiles" / "slurm"
KERNELS = ROOT / "kernels"
ENVS = ROOT / "envs"
CONFIGS = ROOT / "configs"
