FROM python:3.13-slim AS build
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never VIRTUAL_ENV=/opt/statecar
RUN apt-get update -qq && apt-get install -qq --no-install-recommends binutils \
    && pip install --no-cache-dir --quiet uv && uv venv --quiet /opt/statecar
WORKDIR /source

# The extras to install, with commas between. `full` has every driver, and "" gives the smallest sidecar.
ARG EXTRAS=standard
# Dependencies first, from a stand-in for the source, so that editing the source does not reinstall them.
COPY pyproject.toml requirements/image.txt ./
RUN mkdir -p sidecar/statecar operator/statecar_operator && touch README.md \
    && echo '__version__ = "0"' > sidecar/statecar/__init__.py \
    && uv pip install --quiet --constraints image.txt ".[$EXTRAS]" \
    && uv pip uninstall --quiet statecar
# These are mostly debug symbols. Others are left alone, as strip can break a library that patchelf has edited.
RUN find /opt/statecar -regextype egrep -regex '.*/(aiohttp|asyncpg|httptools|multidict|uvloop|yaml)/.*\.so' \
    -exec strip --strip-debug {} +

COPY sidecar sidecar
COPY operator operator
RUN uv pip install --quiet --no-deps --prefix /opt/project .

FROM python:3.13-slim
# The base image ships no bytecode, and a read-only root cannot keep what is compiled at start-up.
RUN python -m compileall -q -j0 -x '/(test|tests|site-packages|idlelib|tkinter|turtledemo)/' /usr/local/lib/python3.13 \
    && useradd --uid 65532 --no-create-home --no-log-init --shell /usr/sbin/nologin statecar \
    && install -d -o statecar /data
COPY --from=build /opt/statecar /opt/statecar
COPY --from=build /opt/project /opt/statecar
ENV PATH=/opt/statecar/bin:$PATH PYTHONUNBUFFERED=1
USER 65532
WORKDIR /data
EXPOSE 3500 50001
ENTRYPOINT ["statecar"]
CMD ["run"]
