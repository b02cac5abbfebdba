# conda env create -f environment.yml && conda activate sqfa-book
# Then pass ENV=$CONDA_PREFIX to make, as in: make test ENV=$CONDA_PREFIX
name: sqfa-book
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - make
  - pip
  - pip:
      - -r requirements.txt
      - -e .
