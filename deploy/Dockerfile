# One image for the scheduler, the workers and the job, so that their versions agree.
# From the checkout: docker build -f deploy/Dockerfile -t daskcluster .
FROM python:3.13-slim

COPY pyproject.toml README.md /source/
COPY daskcluster /source/daskcluster
# Bokeh draws the dashboard.
RUN pip install --no-cache-dir "/source[all]" bokeh \
    && rm -r /source \
    && useradd --uid 1000 --no-create-home --home-dir /tmp dask

# Numba must be able to write its cache, under whichever user runs the image.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000
WORKDIR /tmp
CMD ["daskcluster", "--help"]
