"""The models behind `scale="learned"`. They know only arrays."""
