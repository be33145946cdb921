"""What Sensorium keeps of a picture: extractors, and their maps as network input."""
