"""The asv suite. GIST_DATA names a folder of real data, and GIST_SMALL=1 shrinks every case."""
