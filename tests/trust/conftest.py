from tests.support.needs import HAS_ALL_BUILDS

collect_ignore = [] if HAS_ALL_BUILDS else ["test_sealed_vectors.py"]
