"""The modes behind `func`. Each sees the calls of the function that it transforms, and makes others in their place."""
